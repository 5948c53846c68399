// SPDX-License-Identifier: BSD-2-Clause
#include "input.h"

#include <string.h>

enum { EDIT_LIMIT = 8, DEEPEST_SUM = 4 };

static const uint8_t *next, *end;
static uint64_t values[VALUES_END];

void start_input(const uint8_t *bytes, size_t size)
{
	static const uint64_t limits[] = { 256, 4032, 8192, 65536, 1 << 20, INT32_MAX, INT64_MAX };

	next = bytes;
	end = size ? bytes + size : bytes;
	memset(values, 0, sizeof(values));
	memcpy(&values[N256], limits, sizeof(limits));
}

bool has_input(void)
{
	return next != end;
}

uint8_t next_byte(void)
{
	return has_input() ? *next++ : 0;
}

static uint64_t next_number(int size)
{
	uint64_t number = 0;

	for (int i = 0; i < size; i++)
		number |= (uint64_t)next_byte() << 8 * i;
	return number;
}

static uint64_t read_value(int depth)
{
	int name = next_byte();
	uint64_t first;

	if (name < SHORT)
		return name;
	name = SHORT + (name - SHORT) % (VALUES_END - SHORT);
	if (name == SHORT || name == WORD)
		return next_number(name == SHORT ? 2 : 8);
	if (name > DIFFERENCE || depth == DEEPEST_SUM)
		return values[name];
	first = read_value(depth + 1);
	return name == SUM ? first + read_value(depth + 1) : first - read_value(depth + 1);
}

uint64_t next_value(void)
{
	return read_value(0);
}

void define_value(int name, uint64_t value)
{
	values[name] = value;
}

uint64_t value_of(int name)
{
	return values[name];
}

size_t edit_hello(uint8_t *hello, size_t size, size_t room)
{
	for (int edits = next_byte() % EDIT_LIMIT; edits--;) {
		size_t offset = next_byte() % room, width = next_byte() % 9;
		uint64_t value = next_value();

		if (width > room - offset)
			width = room - offset;
		memcpy(hello + offset, &value, width);
		/* An edit of no width cuts the hello short. */
		if (!width || offset + width > size)
			size = offset + width;
	}
	memset(hello + size, 0, room - size);
	return size;
}
