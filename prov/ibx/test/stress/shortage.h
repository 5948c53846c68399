/* SPDX-License-Identifier: BSD-2-Clause */
/* Fails the plug-in's requests to the C library for memory, a descriptor or a thread. */
#pragma once

#include <stdbool.h>

/* Fails one, counting from 1. The failure is announced on stderr in softverbs' words. */
void plant_shortage(int occasion);

/* Until this is called again, every request fails, or none. */
void deny_memory(bool denied);
