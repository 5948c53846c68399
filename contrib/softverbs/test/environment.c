/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Prints what the launcher set, and exits with its number of arguments. env(1) cannot stand in,
 * because a library that clang instrumented loads only into a program with the same sanitizer.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	for (char **variable = environ; *variable; variable++) {
		if (!strncmp(*variable, "SOFTVERBS_", 10) || !strncmp(*variable, "LD_PRELOAD=", 11))
			puts(*variable);
	}
	return argc - 1;
}
