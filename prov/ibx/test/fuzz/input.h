/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An input is a script for an application and for its peer, the rogue. Any bytes are a script, and
 * one that ends early goes on with zeros. Keys and addresses differ from run to run, and could not
 * be guessed, so a script names them.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A value is one byte: a number below these, or one of them. */
enum {
	/* Followed by 2 bytes, by 8, and by two values. */
	SHORT = 0xc0,
	WORD,
	SUM,
	DIFFERENCE,
	/* Around the limits of packets, pushes and integers. */
	N256,
	N4032,
	N8192,
	N65536,
	MEBI,
	INT32_LIMIT,
	INT64_LIMIT,
	/* The application's memory that a peer may write, may only read, and may not reach. */
	WRITABLE,
	WRITABLE_KEY,
	READABLE,
	READABLE_KEY,
	PRIVATE,
	PRIVATE_KEY,
	/* The rogue's own. */
	ROGUE,
	ROGUE_KEY,
	/* What the rogue has heard last from the endpoint. */
	OFFER_ID,
	OFFERED,
	OFFERED_KEY,
	FLUSH_KEY,
	INCARNATION,
	STAMP,
	VALUES_END,
};

void start_input(const uint8_t *bytes, size_t size);
bool has_input(void);
uint8_t next_byte(void);
uint64_t next_value(void);
void define_value(int name, uint64_t value);
uint64_t value_of(int name);

/* Applies a count of edits, each an offset, a width and a value. Returns the size to send. */
size_t edit_hello(uint8_t *hello, size_t size, size_t room);
