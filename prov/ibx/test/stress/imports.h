/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Diverts the calls that the plug-in makes to a function of another library, and nobody else's.
 * Unlike a definition in the test program, this also works for what the sanitizers intercept.
 */
#pragma once

/* Returns where the calls went before, or NULL if the plug-in makes none. Loads the plug-in. */
void *divert_import(const char *name, void *replacement);

/* Starts the definition of a stand-in, which may call next_FUNCTION, and puts one in place. */
#define STAND_IN(type, function, parameters) \
	static __typeof__(&(function)) next_##function; \
	static type own_##function parameters
#define DIVERT(function) (next_##function = divert_import(#function, own_##function))
