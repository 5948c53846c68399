// SPDX-License-Identifier: BSD-2-Clause
/*
 * Every atomic operation on every type, against a reference that shares no method with the
 * provider's: integers are worked byte by byte, and narrow floats are rounded by bisection.
 */
#include <complex.h>
#include <math.h>
#include <string.h>

#include "request.h"

/* libfabric 2's numbers. */
enum { FLOAT16 = 16, BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, TYPES };
enum { DIFF = 19, OPS };

enum family { UNSIGNED, SIGNED, REAL, COMPLEX, NARROW };
enum call_form { BASE, FETCH, COMPARE };
enum { LARGEST = sizeof(long double complex), ELEMENTS = 96 };

static const struct type {
	enum family family;
	size_t size;
	int fraction_bits;
} types[TYPES] = {
	[FI_INT8] = { SIGNED, 1 },
	[FI_UINT8] = { UNSIGNED, 1 },
	[FI_INT16] = { SIGNED, 2 },
	[FI_UINT16] = { UNSIGNED, 2 },
	[FI_INT32] = { SIGNED, 4 },
	[FI_UINT32] = { UNSIGNED, 4 },
	[FI_INT64] = { SIGNED, 8 },
	[FI_UINT64] = { UNSIGNED, 8 },
	[FI_INT128] = { SIGNED, 16 },
	[FI_UINT128] = { UNSIGNED, 16 },
	[FI_FLOAT] = { REAL, sizeof(float) },
	[FI_DOUBLE] = { REAL, sizeof(double) },
	[FI_LONG_DOUBLE] = { REAL, sizeof(long double) },
	[FI_FLOAT_COMPLEX] = { COMPLEX, 2 * sizeof(float) },
	[FI_DOUBLE_COMPLEX] = { COMPLEX, 2 * sizeof(double) },
	[FI_LONG_DOUBLE_COMPLEX] = { COMPLEX, 2 * sizeof(long double) },
	[FLOAT16] = { NARROW, 2, 10 },
	[BFLOAT16] = { NARROW, 2, 7 },
	[FLOAT8_E4M3] = { NARROW, 1, 3 },
	[FLOAT8_E5M2] = { NARROW, 1, 2 },
};

static bool is_integer(const struct type *type)
{
	return type->family <= SIGNED;
}

static bool is_valid(const struct type *type, int op, enum call_form form)
{
	bool compares = op >= FI_CSWAP && op <= FI_MSWAP;
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	bool ordering = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	return compares == (form == COMPARE) && (op != FI_ATOMIC_READ || form == FETCH) &&
	       (!bitwise || is_integer(type)) && (!ordering || type->family != COMPLEX);
}

/* Narrow floats. Without its sign a code rises with its value. */

static unsigned int sign_bit(const struct type *type)
{
	return 1U << (8 * type->size - 1);
}

/* Infinity, or the NaN that E4M3 has in its place. */
static unsigned int first_non_number(const struct type *type)
{
	return sign_bit(type) - (type == &types[FLOAT8_E4M3] ? 1 : 1U << type->fraction_bits);
}

/* As if every code were a number. */
static long double magnitude(const struct type *type, unsigned int code)
{
	int exponent = code >> type->fraction_bits;
	int bias = (sign_bit(type) >> type->fraction_bits) / 2 - 1;
	long double fraction =
		ldexpl(code - (exponent << type->fraction_bits), -type->fraction_bits);

	return exponent ? ldexpl(1 + fraction, exponent - bias) : ldexpl(fraction, 1 - bias);
}

static long double decode(const struct type *type, const uint8_t *bytes)
{
	unsigned int code = bytes[0] | (type->size > 1 ? bytes[1] << 8 : 0);
	unsigned int rest = code & ~sign_bit(type);
	long double value = magnitude(type, rest);

	if (rest >= first_non_number(type))
		value = rest > first_non_number(type) || type == &types[FLOAT8_E4M3] ? NAN :
										       INFINITY;
	return code == rest ? value : -value;
}

static void encode(const struct type *type, uint8_t *bytes, long double value)
{
	unsigned int low = 0, high = first_non_number(type), code;
	long double below, above;

	while (high - low > 1)
		*(magnitude(type, (low + high) / 2) <= fabsl(value) ? &low : &high) =
			(low + high) / 2;
	below = fabsl(value) - magnitude(type, low);
	above = magnitude(type, high) - fabsl(value);
	code = below < above || (below == above && low % 2 == 0) ? low : high;
	code = isnan(value) ? sign_bit(type) - 1 : code | (signbit(value) ? sign_bit(type) : 0);
	memcpy(bytes, (uint8_t[]){ code, code >> 8 }, type->size);
}

/* All floats, as pairs of the widest. */

union real {
	float single;
	double twice;
	long double extended;
};

static size_t part_size(const struct type *type)
{
	return type->family == COMPLEX ? type->size / 2 : type->size;
}

static long double load_part(const struct type *type, const uint8_t *bytes)
{
	size_t size = part_size(type);
	union real real;

	if (type->family == NARROW)
		return decode(type, bytes);
	memcpy(&real, bytes, size);
	return size == sizeof(float)  ? real.single :
	       size == sizeof(double) ? real.twice :
					real.extended;
}

static void store_part(const struct type *type, uint8_t *bytes, long double value)
{
	size_t size = part_size(type);
	union real real;

	memset(&real, 0, sizeof(real));
	if (type->family == NARROW)
		encode(type, (uint8_t *)&real, value);
	else if (size == sizeof(float))
		real.single = value;
	else if (size == sizeof(double))
		real.twice = value;
	else
		real.extended = value;
	memcpy(bytes, &real, size);
}

struct number {
	long double real, imaginary;
};

static struct number load(const struct type *type, const uint8_t *bytes)
{
	return (struct number){ load_part(type, bytes),
				type->family == COMPLEX ? load_part(type, bytes + part_size(type)) :
							  0 };
}

static void store(const struct type *type, uint8_t *bytes, struct number number)
{
	store_part(type, bytes, number.real);
	if (type->family == COMPLEX)
		store_part(type, bytes + part_size(type), number.imaginary);
}

static void calculate_float(const struct type *type, int op, uint8_t *target,
			    const uint8_t *operand)
{
	struct number a = load(type, target), b = load(type, operand);
	int sign = op == DIFF ? -1 : 1;

	if (op == FI_PROD)
		store(type, target,
		      (struct number){ a.real * b.real - a.imaginary * b.imaginary,
				       a.real * b.imaginary + a.imaginary * b.real });
	else
		store(type, target,
		      (struct number){ a.real + sign * b.real, a.imaginary + sign * b.imaginary });
}

static void calculate_integer(const struct type *type, int op, uint8_t *target,
			      const uint8_t *operand)
{
	uint8_t old[LARGEST];
	unsigned int carry = op == DIFF;

	memcpy(old, target, type->size);
	for (size_t i = 0; i < type->size; i++, carry >>= 8) {
		for (size_t j = 0; op == FI_PROD && j <= i; j++)
			carry += old[j] * operand[i - j];
		if (op != FI_PROD)
			carry += old[i] + (op == DIFF ? 255 - operand[i] : operand[i]);
		target[i] = carry;
	}
}

/* Below, equal to or above 0; NaN if the two differ and have no order. */
static float compare(const struct type *type, const uint8_t *a, const uint8_t *b)
{
	struct number x, y;

	if (is_integer(type)) {
		size_t i = type->size - 1;

		if (type->family == SIGNED && (a[i] ^ b[i]) & 0x80)
			return a[i] & 0x80 ? -1 : 1;
		while (i && a[i] == b[i])
			i--;
		return a[i] - b[i];
	}
	x = load(type, a);
	y = load(type, b);
	if (isunordered(x.real, y.real) || x.imaginary != y.imaginary)
		return NAN;
	return (x.real > y.real) - (x.real < y.real);
}

static bool is_true(const struct type *type, const uint8_t *bytes)
{
	return compare(type, bytes, (uint8_t[LARGEST]){ 0 }) != 0;
}

static bool takes_operand(const struct type *type, int op, const uint8_t *target,
			  const uint8_t *operand, const uint8_t *comparand)
{
	float order = compare(type, op <= FI_MAX ? operand : comparand, target);
	const bool answers[OPS] = {
		[FI_MIN] = order<0, [FI_MAX] = order> 0,
		[FI_ATOMIC_WRITE] = true,
		[FI_CSWAP] = order == 0,
		[FI_CSWAP_NE] = order != 0,
		[FI_CSWAP_LE] = order <= 0,
		[FI_CSWAP_LT] = order<0, [FI_CSWAP_GE] = order >= 0, [FI_CSWAP_GT] = order> 0,
	};

	return answers[op];
}

static void apply(const struct type *type, int op, uint8_t *target, const uint8_t *operand,
		  const uint8_t *comparand)
{
	if (op == FI_SUM || op == DIFF || op == FI_PROD) {
		(is_integer(type) ? calculate_integer : calculate_float)(type, op, target, operand);
	} else if (op == FI_LOR || op == FI_LAND || op == FI_LXOR) {
		int trues = is_true(type, target) + is_true(type, operand);
		bool answer = op == FI_LOR ? trues : trues == (op == FI_LAND ? 2 : 1);

		memset(target, 0, type->size);
		if (is_integer(type))
			target[0] = answer;
		else
			store(type, target, (struct number){ answer });
	} else if (op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP) {
		for (size_t i = 0; i < type->size; i++) {
			uint8_t differing = target[i] ^ operand[i];

			target[i] ^= op == FI_BOR  ? differing & operand[i] :
				     op == FI_BAND ? differing & target[i] :
				     op == FI_BXOR ? operand[i] :
						     differing & comparand[i];
		}
	} else if (takes_operand(type, op, target, operand, comparand)) {
		memcpy(target, operand, type->size);
	}
}

/* Wide floats get values whose sums and products are exact; narrow ones get any bits at all. */
static void invent(const struct type *type, uint8_t *bytes, uint64_t *seed)
{
	static const long double special[] = { 0, -0.0L, INFINITY, -INFINITY, NAN };
	static const uint8_t edges[] = { 0, 0x7f, 0x80, 0xff };
	bool rare = !draw(seed, 4);

	for (size_t i = 0; i < type->size; i++)
		bytes[i] = rare ? edges[draw(seed, COUNT(edges))] : draw(seed, 256);
	for (size_t at = 0; at < type->size && (type->family == REAL || type->family == COMPLEX);
	     at += part_size(type))
		store_part(type, bytes + at,
			   draw(seed, 4) ?
				   ((int)draw(seed, 2001) - 1000) / 8.0L :
				   special[draw(seed, type->family == REAL ? COUNT(special) : 2)]);
	if (!draw(seed, 6))
		memset(bytes, 0, type->size);
}

/* A long double has padding, and one NaN is as good as another. */
static bool is_same(const struct type *type, const uint8_t *a, const uint8_t *b)
{
	struct number x, y;

	if (is_integer(type))
		return !memcmp(a, b, type->size);
	x = load(type, a);
	y = load(type, b);
	return (isnan(x.real) && isnan(y.real)) ||
	       (!compare(type, a, b) &&
		(type->family == COMPLEX || !signbit(x.real) == !signbit(y.real)));
}

struct trial {
	uint8_t old[ELEMENTS * LARGEST], operand[ELEMENTS * LARGEST], comparand[ELEMENTS * LARGEST];
	uint8_t result[ELEMENTS * LARGEST];
};

static ssize_t call(int datatype, int op, enum call_form form, struct trial *trial, size_t offset)
{
	uint64_t address = bob->memory->address + offset, key = bob->memory->key;

	if (form == BASE)
		return fi_atomic(alice->ep, trial->operand, ELEMENTS, NULL, alice->peer, address,
				 key, datatype, op, NULL);
	if (form == FETCH)
		return fi_fetch_atomic(alice->ep, op == FI_ATOMIC_READ ? NULL : trial->operand,
				       ELEMENTS, NULL, trial->result, NULL, alice->peer, address,
				       key, datatype, op, NULL);
	return fi_compare_atomic(alice->ep, trial->operand, ELEMENTS, NULL, trial->comparand, NULL,
				 trial->result, NULL, alice->peer, address, key, datatype, op,
				 NULL);
}

static void try_one(int datatype, int op, enum call_form form, size_t offset, uint64_t *seed)
{
	const struct type *type = &types[datatype];
	uint8_t *target = bob->memory->bytes + offset;
	size_t size = ELEMENTS * type->size;
	static struct trial trial;

	situation("type %d, operation %d, form %d, offset %zu", datatype, op, form, offset);
	if (!is_valid(type, op, form)) {
		check_eq(call(datatype, op, form, &trial, offset), -FI_EOPNOTSUPP);
		return;
	}
	for (size_t at = 0; at < size; at += type->size) {
		invent(type, trial.old + at, seed);
		invent(type, trial.operand + at, seed);
		invent(type, trial.comparand + at, seed);
		if (!draw(seed, 3))
			memcpy(trial.comparand + at, trial.old + at, type->size);
	}
	memset(mempcpy(target, trial.old, size), 0, LARGEST);
	must(call(datatype, op, form, &trial, offset));
	check_eq(expect_entry(alice->tx, 0, 0).flags, FI_ATOMIC | (form ? FI_READ : FI_WRITE));
	if (form != BASE)
		expect_same(trial.result, trial.old, size);
	for (size_t at = 0; at < size; at += type->size) {
		apply(type, op, trial.old + at, trial.operand + at, trial.comparand + at);
		check_that(is_same(type, target + at, trial.old + at), "element %zu is wrong",
			   at / type->size);
	}
	expect_zero(target + size, LARGEST);
}

RDM_TEST(rdm_arithmetic, every_operation_on_every_type_agrees_with_the_reference)
{
	uint64_t seed = 1;

	open_group(2);
	for (uint64_t round = 0; round < scaled(8, 1); round++)
		for (int datatype = 0; datatype < TYPES; datatype++)
			for (int op = 0; op < OPS; op++)
				for (enum call_form form = BASE; form <= COMPARE; form++)
					try_one(datatype, op, form, (round + form + op) % 2, &seed);
}

RDM_TEST(rdm_arithmetic, the_queries_allow_just_what_the_type_can_do)
{
	static const uint64_t flags[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };

	open_group(1);
	for (int datatype = 0; datatype <= TYPES; datatype++) {
		for (int op = 0; op <= OPS; op++) {
			size_t counts[3] = { 0 };
			const int answers[] = {
				fi_atomicvalid(alice->ep, datatype, op, &counts[BASE]),
				fi_fetch_atomicvalid(alice->ep, datatype, op, &counts[FETCH]),
				fi_compare_atomicvalid(alice->ep, datatype, op, &counts[COMPARE]),
			};

			for (enum call_form form = BASE; form <= COMPARE; form++) {
				bool valid = datatype < TYPES && op < OPS &&
					     is_valid(&types[datatype], op, form);
				struct fi_atomic_attr attr = { 0 };

				situation("type %d, operation %d, form %d", datatype, op, form);
				check_eq(answers[form], valid ? 0 : -FI_EOPNOTSUPP);
				check_eq(fi_query_atomic(alice->domain, datatype, op, &attr,
							 flags[form]),
					 answers[form]);
				check(!valid ||
				      (attr.size == types[datatype].size &&
				       attr.count == counts[form] && attr.count >= ELEMENTS));
			}
		}
	}
}
