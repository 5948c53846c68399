// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/arithmetic.h"

#include <complex.h>
#include <math.h>
#include <pthread.h>
#include <rdma/fi_domain.h>
#include <string.h>

#include "compiler.h"

/* libfabric 2's additions, which the headers that we are built with may not have. */
enum { FLOAT16 = 16, BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2 };
enum { OP_DIFF = FI_MSWAP + 1 };

enum { LARGEST_ELEMENT = sizeof(long double complex) };

#define BIT(op) (1U << (op))
#define COMPARING_OPS (BIT(OP_DIFF) - BIT(FI_CSWAP))
#define FIELD_OPS \
	(BIT(FI_SUM) | BIT(OP_DIFF) | BIT(FI_PROD) | BIT(FI_LOR) | BIT(FI_LAND) | BIT(FI_LXOR) | \
	 BIT(FI_ATOMIC_READ) | BIT(FI_ATOMIC_WRITE) | BIT(FI_CSWAP) | BIT(FI_CSWAP_NE))
#define ORDERED_OPS \
	(FIELD_OPS | BIT(FI_MIN) | BIT(FI_MAX) | BIT(FI_CSWAP_LE) | BIT(FI_CSWAP_LT) | \
	 BIT(FI_CSWAP_GE) | BIT(FI_CSWAP_GT))
#define INTEGER_OPS (ORDERED_OPS | BIT(FI_BOR) | BIT(FI_BAND) | BIT(FI_BXOR) | BIT(FI_MSWAP))

/*
 * An operation either keeps the old element, takes the operand as it is, or computes. In these
 * cases `old`, `operand` and `compare` are values, and `wide` is the type to compute in: unsigned
 * for integers, whose overflow would otherwise be undefined.
 */
enum outcome { KEEP, TAKE, COMPUTED };

#define COMPUTE(expression) \
	*computed = (expression); \
	return COMPUTED

#define FIELD_CASES(wide) \
	case FI_SUM: \
		COMPUTE((wide)old + (wide)operand); \
	case OP_DIFF: \
		COMPUTE((wide)old - (wide)operand); \
	case FI_PROD: \
		COMPUTE((wide)old *(wide)operand); \
	case FI_LOR: \
		COMPUTE(old != 0 || operand != 0); \
	case FI_LAND: \
		COMPUTE(old != 0 && operand != 0); \
	case FI_LXOR: \
		COMPUTE((old != 0) != (operand != 0)); \
	case FI_ATOMIC_WRITE: \
		return TAKE; \
	case FI_CSWAP: \
		return compare == old ? TAKE : KEEP; \
	case FI_CSWAP_NE: \
		return compare != old ? TAKE : KEEP;

#define ORDERED_CASES(wide) \
	FIELD_CASES(wide) \
	case FI_MIN: \
		return operand < old ? TAKE : KEEP; \
	case FI_MAX: \
		return operand > old ? TAKE : KEEP; \
	case FI_CSWAP_LE: \
		return compare <= old ? TAKE : KEEP; \
	case FI_CSWAP_LT: \
		return compare < old ? TAKE : KEEP; \
	case FI_CSWAP_GE: \
		return compare >= old ? TAKE : KEEP; \
	case FI_CSWAP_GT: \
		return compare > old ? TAKE : KEEP;

#define INTEGER_CASES(wide) \
	ORDERED_CASES(wide) \
	case FI_BOR: \
		COMPUTE(old | operand); \
	case FI_BAND: \
		COMPUTE(old &operand); \
	case FI_BXOR: \
		COMPUTE(old ^ operand); \
	case FI_MSWAP: \
		COMPUTE((operand & compare) | (old & ~compare));

/* The bytes of one element's three inputs. A computed value replaces `old`. */
struct element {
	_Alignas(16) char old[LARGEST_ELEMENT], operand[LARGEST_ELEMENT], compare[LARGEST_ELEMENT];
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */
#define DATATYPE(name, type, wide, CASES) \
	static enum outcome decide_##name(unsigned int op, type old, type operand, type compare, \
					  type *computed) \
	{ \
		switch (op) { \
			CASES(wide) \
		default: \
			return KEEP; \
		} \
	} \
\
	static enum outcome apply_##name(unsigned int op, struct element *element) \
	{ \
		type values[3]; \
		enum outcome outcome; \
\
		memcpy(&values[0], element->old, sizeof(type)); \
		memcpy(&values[1], element->operand, sizeof(type)); \
		memcpy(&values[2], element->compare, sizeof(type)); \
		outcome = decide_##name(op, values[0], values[1], values[2], &values[0]); \
		memcpy(element->old, &values[0], sizeof(type)); \
		return outcome; \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

DATATYPE(int8, int8_t, uint32_t, INTEGER_CASES)
DATATYPE(uint8, uint8_t, uint32_t, INTEGER_CASES)
DATATYPE(int16, int16_t, uint32_t, INTEGER_CASES)
DATATYPE(uint16, uint16_t, uint32_t, INTEGER_CASES)
DATATYPE(int32, int32_t, uint32_t, INTEGER_CASES)
DATATYPE(uint32, uint32_t, uint32_t, INTEGER_CASES)
DATATYPE(int64, int64_t, uint64_t, INTEGER_CASES)
DATATYPE(uint64, uint64_t, uint64_t, INTEGER_CASES)
DATATYPE(int128, __int128_t, __uint128_t, INTEGER_CASES)
DATATYPE(uint128, __uint128_t, __uint128_t, INTEGER_CASES)
DATATYPE(float, float, float, ORDERED_CASES)
DATATYPE(double, double, double, ORDERED_CASES)
DATATYPE(long_double, long double, long double, ORDERED_CASES)
DATATYPE(float_complex, float complex, float complex, FIELD_CASES)
DATATYPE(double_complex, double complex, double complex, FIELD_CASES)
DATATYPE(long_double_complex, long double complex, long double complex, FIELD_CASES)

/* A float that C has no type for. It is computed as a double, and rounded to the nearest even. */
struct narrow {
	int exponent_bits, fraction_bits;
	/* E4M3 has no infinity: its top exponent holds numbers, and one NaN with all bits set. */
	bool finite;
};

static double widen(struct narrow format, const char *bytes)
{
	int width = format.exponent_bits + format.fraction_bits,
	    top = (1 << format.exponent_bits) - 1;
	int one = 1 << format.fraction_bits, exponent, fraction;
	uint16_t bits = 0;
	double value;

	memcpy(&bits, bytes, (width + 1) / 8);
	exponent = bits >> format.fraction_bits & top;
	fraction = bits & (one - 1);
	if (exponent == top && (!format.finite || fraction == one - 1))
		value = fraction ? NAN : INFINITY;
	else
		value = ldexp(exponent ? one + fraction : fraction,
			      (exponent ? exponent : 1) - top / 2 - format.fraction_bits);
	return bits >> width ? -value : value;
}

static void narrow(struct narrow format, double value, char *bytes)
{
	int width = format.exponent_bits + format.fraction_bits,
	    top = (1 << format.exponent_bits) - 1;
	long nan = (1 << width) - 1, overflow = format.finite ? nan : top << format.fraction_bits;
	long magnitude = isnan(value) ? nan : overflow;
	uint16_t bits;

	if (isfinite(value)) {
		int exponent = value != 0 && ilogb(value) > -top / 2 ? ilogb(value) + top / 2 : 1;

		/* A fraction that rounds up to the next power of two carries into the exponent. */
		magnitude = ibx_min(
			overflow, ((long)(exponent - 1) << format.fraction_bits) +
					  lrint(ldexp(fabs(value),
						      top / 2 - exponent + format.fraction_bits)));
	}
	bits = (signbit(value) ? 1 << width : 0) | magnitude;
	memcpy(bytes, &bits, (width + 1) / 8);
}

#define NARROW_DATATYPE(name, ...) \
	static enum outcome apply_##name(unsigned int op, struct element *element) \
	{ \
		struct narrow format = { __VA_ARGS__ }; \
		double computed = 0; \
		enum outcome outcome = decide_double(op, widen(format, element->old), \
						     widen(format, element->operand), \
						     widen(format, element->compare), &computed); \
\
		narrow(format, computed, element->old); \
		return outcome; \
	}

NARROW_DATATYPE(float16, 5, 10, false)
NARROW_DATATYPE(bfloat16, 8, 7, false)
NARROW_DATATYPE(e4m3, 4, 3, true)
NARROW_DATATYPE(e5m2, 5, 2, false)

static const struct datatype {
	size_t size;
	uint32_t ops;
	enum outcome (*apply)(unsigned int op, struct element *element);
} datatypes[] = {
	[FI_INT8] = { 1, INTEGER_OPS, apply_int8 },
	[FI_UINT8] = { 1, INTEGER_OPS, apply_uint8 },
	[FI_INT16] = { 2, INTEGER_OPS, apply_int16 },
	[FI_UINT16] = { 2, INTEGER_OPS, apply_uint16 },
	[FI_INT32] = { 4, INTEGER_OPS, apply_int32 },
	[FI_UINT32] = { 4, INTEGER_OPS, apply_uint32 },
	[FI_INT64] = { 8, INTEGER_OPS, apply_int64 },
	[FI_UINT64] = { 8, INTEGER_OPS, apply_uint64 },
	[FI_INT128] = { 16, INTEGER_OPS, apply_int128 },
	[FI_UINT128] = { 16, INTEGER_OPS, apply_uint128 },
	[FI_FLOAT] = { sizeof(float), ORDERED_OPS, apply_float },
	[FI_DOUBLE] = { sizeof(double), ORDERED_OPS, apply_double },
	[FI_LONG_DOUBLE] = { sizeof(long double), ORDERED_OPS, apply_long_double },
	[FI_FLOAT_COMPLEX] = { sizeof(float complex), FIELD_OPS, apply_float_complex },
	[FI_DOUBLE_COMPLEX] = { sizeof(double complex), FIELD_OPS, apply_double_complex },
	[FI_LONG_DOUBLE_COMPLEX] = { sizeof(long double complex), FIELD_OPS,
				     apply_long_double_complex },
	[FLOAT16] = { 2, ORDERED_OPS, apply_float16 },
	[BFLOAT16] = { 2, ORDERED_OPS, apply_bfloat16 },
	[FLOAT8_E4M3] = { 1, ORDERED_OPS, apply_e4m3 },
	[FLOAT8_E5M2] = { 1, ORDERED_OPS, apply_e5m2 },
};

size_t ibx_atomic_element_size(unsigned int datatype, unsigned int op, enum ibx_atomic_call call)
{
	static const uint32_t ops_of_call[] = {
		[IBX_ATOMIC_WRITE] = ~(COMPARING_OPS | BIT(FI_ATOMIC_READ)),
		[IBX_ATOMIC_FETCH] = ~COMPARING_OPS,
		[IBX_ATOMIC_COMPARE] = COMPARING_OPS,
	};

	if (datatype >= ibx_count(datatypes) || op > OP_DIFF || call >= ibx_count(ops_of_call) ||
	    !(datatypes[datatype].ops & ops_of_call[call] & BIT(op)))
		return 0;
	return datatypes[datatype].size;
}

/* Returns the bytes to store, or NULL to leave the target alone. */
static const char *next_value(const struct datatype *type, unsigned int op, struct element *element,
			      const void *old)
{
	memcpy(element->old, old, type->size);
	switch (type->apply(op, element)) {
	case TAKE:
		return element->operand;
	case COMPUTED:
		return element->old;
	default:
		return NULL;
	}
}

#define UPDATE(word) \
	do { \
		word seen = __atomic_load_n((word *)target, __ATOMIC_SEQ_CST), wanted; \
		const char *next; \
\
		while ((next = next_value(type, op, element, &seen)) && \
		       (memcpy(&wanted, next, sizeof(wanted)), \
			!__atomic_compare_exchange_n((word *)target, &seen, wanted, false, \
						     __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))) \
			; \
		memcpy(result, &seen, sizeof(seen)); \
	} while (0)

/* What the CPU can update in one instruction is atomic against other processes as well. */
static void update(const struct datatype *type, unsigned int op, char *target,
		   struct element *element, char *result)
{
	static pthread_mutex_t wide_lock = PTHREAD_MUTEX_INITIALIZER;
	const char *value;

	switch ((uintptr_t)target % type->size ? 0 : type->size) {
	case 1:
		UPDATE(uint8_t);
		break;
	case 2:
		UPDATE(uint16_t);
		break;
	case 4:
		UPDATE(uint32_t);
		break;
	case 8:
		UPDATE(uint64_t);
		break;
	default:
		pthread_mutex_lock(&wide_lock);
		memcpy(result, target, type->size);
		value = next_value(type, op, element, result);
		if (value)
			memcpy(target, value, type->size);
		pthread_mutex_unlock(&wide_lock);
	}
}

void ibx_atomic_apply(unsigned int datatype, unsigned int op, char *target, const char *operand,
		      const char *compare, char *result, size_t size)
{
	const struct datatype *type = &datatypes[datatype];
	struct element element = { 0 };

	for (size_t at = 0; at < size; at += type->size) {
		if (op != FI_ATOMIC_READ)
			memcpy(element.operand, operand + at, type->size);
		if (BIT(op) & COMPARING_OPS)
			memcpy(element.compare, compare + at, type->size);
		update(type, op, target + at, &element, result + at);
	}
}
