// SPDX-License-Identifier: BSD-2-Clause
/* Operands are whole numbers up to 11, so that every result is exact in every type. */
#include "common/atomic.h"

#include <stdio.h>
#include <string.h>

#include "common/pattern.h"

enum { MOST_ELEMENTS = 64 };

/* The arrays of a call. The first three lie in the source buffer, one after another. */
enum role { OPERAND, COMPARAND, FETCHED, INITIAL };

const char *ft_atomic_name(enum ft_atomic_form form)
{
	static const char *const names[] = { "fi_atomic", "fi_inject_atomic", "fi_fetch_atomic",
					     "fi_compare_atomic" };

	return names[form];
}

static size_t size_of(enum fi_datatype type)
{
	switch (type) {
	case FI_INT8:
	case FI_UINT8:
		return 1;
	case FI_INT16:
	case FI_UINT16:
		return 2;
	case FI_INT32:
	case FI_UINT32:
	case FI_FLOAT:
		return 4;
	default:
		return 8;
	}
}

static void store(void *element, enum fi_datatype type, int value)
{
	size_t size = size_of(type);

	if (type == FI_FLOAT)
		*(float *)element = value;
	else if (type == FI_DOUBLE)
		*(double *)element = value;
	else if (size == 1)
		*(uint8_t *)element = value;
	else if (size == 2)
		*(uint16_t *)element = value;
	else if (size == 4)
		*(uint32_t *)element = value;
	else
		*(uint64_t *)element = value;
}

/* The same on both sides. Every other comparand equals the target. */
static int value_of(enum role role, size_t index, uint32_t seed)
{
	if (role == COMPARAND && (index + seed / 2) % 2)
		role = INITIAL;
	return ft_pattern_at(index * 4 + role, seed) % 12;
}

static int result_of(enum fi_op op, int target, int operand, int comparand)
{
	switch (op) {
	case FI_MIN:
		return operand < target ? operand : target;
	case FI_MAX:
		return operand > target ? operand : target;
	case FI_SUM:
		return target + operand;
	case FI_PROD:
		return target * operand;
	case FI_LOR:
		return target || operand;
	case FI_LAND:
		return target && operand;
	case FI_BOR:
		return target | operand;
	case FI_BAND:
		return target & operand;
	case FI_LXOR:
		return !target != !operand;
	case FI_BXOR:
		return target ^ operand;
	case FI_ATOMIC_READ:
		return target;
	case FI_CSWAP:
		return comparand == target ? operand : target;
	case FI_CSWAP_NE:
		return comparand != target ? operand : target;
	case FI_CSWAP_LE:
		return comparand <= target ? operand : target;
	case FI_CSWAP_LT:
		return comparand < target ? operand : target;
	case FI_CSWAP_GE:
		return comparand >= target ? operand : target;
	case FI_CSWAP_GT:
		return comparand > target ? operand : target;
	case FI_MSWAP:
		return (operand & comparand) | (target & ~comparand);
	default:
		return operand;
	}
}

static size_t at_most(size_t value, size_t limit)
{
	return value < limit ? value : limit;
}

static size_t count_elements(struct ft_link *link, const struct ft_atomic *atomic)
{
	size_t size = size_of(atomic->type), count;
	int refused;

	if (atomic->form == FT_COMPARE_ATOMIC)
		refused = fi_compare_atomicvalid(link->ep, atomic->type, atomic->op, &count);
	else if (atomic->form == FT_FETCH_ATOMIC)
		refused = fi_fetch_atomicvalid(link->ep, atomic->type, atomic->op, &count);
	else
		refused = fi_atomicvalid(link->ep, atomic->type, atomic->op, &count);
	if (refused)
		return 0;
	if (atomic->form == FT_INJECT_ATOMIC)
		count = at_most(count, link->info->tx_attr->inject_size / size);
	/* The guard has room for one element of each array. */
	return at_most(at_most(count, MOST_ELEMENTS), 1 + link->options.size / INITIAL / size);
}

static long post(struct ft_link *link, const struct ft_atomic *atomic, size_t count,
		 struct ft_operation *operation)
{
	size_t length = count * size_of(atomic->type);
	uint8_t *operand = link->source.bytes, *comparand = operand + COMPARAND * length,
		*fetched = operand + FETCHED * length;
	uint64_t address = link->peer_target.address, key = link->peer_target.key;
	void *desc = fi_mr_desc(link->source.mr);

	switch (atomic->form) {
	case FT_ATOMIC:
		return fi_atomic(link->ep, operand, count, desc, link->peer, address, key,
				 atomic->type, atomic->op, operation);
	case FT_INJECT_ATOMIC:
		return fi_inject_atomic(link->ep, operand, count, link->peer, address, key,
					atomic->type, atomic->op);
	case FT_FETCH_ATOMIC:
		return fi_fetch_atomic(link->ep, operand, count, desc, fetched, desc, link->peer,
				       address, key, atomic->type, atomic->op, operation);
	default:
		return fi_compare_atomic(link->ep, operand, count, desc, comparand, desc, fetched,
					 desc, link->peer, address, key, atomic->type, atomic->op,
					 operation);
	}
}

static void expect(const struct ft_atomic *atomic, const char *what, const uint8_t *array,
		   size_t index, int value)
{
	size_t size = size_of(atomic->type);
	char op[32], type[32];
	union {
		uint64_t integer;
		double real;
	} expected;

	store(&expected, atomic->type, value);
	if (memcmp(array + index * size, &expected, size) != 0)
		ft_fail("%s, %s on %s: element %zu of %s is not %d", ft_atomic_name(atomic->form),
			fi_tostr_r(op, sizeof(op), &atomic->op, FI_TYPE_ATOMIC_OP),
			fi_tostr_r(type, sizeof(type), &atomic->type, FI_TYPE_ATOMIC_TYPE), index,
			what, value);
}

size_t ft_atomic(struct ft_link *link, const struct ft_atomic *atomic)
{
	size_t count = count_elements(link, atomic), size = size_of(atomic->type);
	uint8_t *source = link->source.bytes, *target = link->target.bytes;
	struct ft_operation operation = { 0 };
	uint32_t seed = link->said->step;

	if (!count)
		return 0;
	for (size_t i = 0; i <= count; i++)
		store(target + i * size, atomic->type, value_of(INITIAL, i, seed));
	for (enum role role = OPERAND; role < INITIAL; role++)
		for (size_t i = 0; i < count; i++)
			store(source + (role * count + i) * size, atomic->type,
			      role == FETCHED ? INT8_MAX : value_of(role, i, seed));

	ft_barrier(link);
	FT_POST(link, post(link, atomic, count, &operation));
	if (atomic->form != FT_INJECT_ATOMIC)
		ft_wait(link, &operation);
	ft_barrier(link);

	for (size_t i = 0; i < count; i++) {
		int initial = value_of(INITIAL, i, seed);

		expect(atomic, "the target", target, i,
		       result_of(atomic->op, initial, value_of(OPERAND, i, seed),
				 value_of(COMPARAND, i, seed)));
		if (atomic->form >= FT_FETCH_ATOMIC)
			expect(atomic, "the result", source + FETCHED * count * size, i, initial);
	}
	expect(atomic, "the target", target, count, value_of(INITIAL, count, seed));
	return count;
}
