// SPDX-License-Identifier: BSD-2-Clause
/* Derived types, with another layout at each end. The gaps in a layout must stay as they are. */
#include <stddef.h>

#include "suite.h"

/* Blocks of ints, a stride apart. */
struct layout {
	int block, stride;
};

static int place_of(struct layout layout, int element)
{
	return element / layout.block * layout.stride + element % layout.block;
}

static MPI_Datatype vector_of(struct layout layout, int elements)
{
	MPI_Datatype type;

	MPI_Type_vector(elements / layout.block, layout.block, layout.stride, MPI_INT, &type);
	MPI_Type_commit(&type);
	return type;
}

static void shift(const void *out, MPI_Datatype out_type, void *in, MPI_Datatype in_type, int count)
{
	MPI_Sendrecv(out, count, out_type, right, 0, in, count, in_type, left, 0, world,
		     MPI_STATUS_IGNORE);
}

static void shift_vector(struct layout from, struct layout to, int elements)
{
	MPI_Datatype out_type = vector_of(from, elements), in_type = vector_of(to, elements);
	int *out = zeroed(place_of(from, elements) * sizeof(int));
	int *in = zeroed(place_of(to, elements) * sizeof(int));

	for (int i = 0; i < elements; i++)
		out[place_of(from, i)] = 1 + i * ranks + rank;
	shift(out, out_type, in, in_type, 1);
	for (int i = 0; i < elements; i++) {
		expect(in[place_of(to, i)] == 1 + i * ranks + left);
		in[place_of(to, i)] = 0;
	}
	for (int i = 0; i < place_of(to, elements); i++)
		expect(!in[i]);
	MPI_Type_free(&out_type);
	MPI_Type_free(&in_type);
	free(out);
	free(in);
}

/* A few long blocks may travel as an I/O vector; many short ones are packed. */
static void vectors(void)
{
	for (int elements = 24; elements < LARGE_SIZE; elements *= 20) {
		struct layout whole = { elements, elements }, fine = { 3, 5 };
		struct layout halves = { elements / 2, elements };
		struct layout thirds = { elements / 3, elements / 2 };

		shift_vector(fine, whole, elements);
		shift_vector(whole, fine, elements);
		shift_vector(halves, thirds, elements);
		shift_vector(thirds, fine, elements);
	}
}

static void structures(void)
{
	struct particle {
		char kind;
		double position[3];
		int id, kept;
	};
	MPI_Aint offsets[] = { offsetof(struct particle, kind), offsetof(struct particle, position),
			       offsetof(struct particle, id) };
	MPI_Datatype members[] = { MPI_CHAR, MPI_DOUBLE, MPI_INT }, tight, type;

	MPI_Type_create_struct(3, (int[]){ 1, 3, 1 }, offsets, members, &tight);
	MPI_Type_create_resized(tight, 0, sizeof(struct particle), &type);
	MPI_Type_commit(&type);
	for (int count = 1; count <= 10000; count *= 10) {
		struct particle *out = zeroed(count * sizeof(*out));
		struct particle *in = zeroed(count * sizeof(*in));

		for (int i = 0; i < count; i++)
			out[i] = (struct particle){ 'a' + i % 26, { rank, i, -i }, i + rank, 1 };
		shift(out, type, in, type, count);
		for (int i = 0; i < count; i++) {
			expect(in[i].kind == 'a' + i % 26 && in[i].id == i + left && !in[i].kept);
			expect(in[i].position[0] == left && in[i].position[2] == -i);
		}
		free(out);
		free(in);
	}
	MPI_Type_free(&tight);
	MPI_Type_free(&type);
}

/* An indexed type whose blocks run backwards. */
static void reversal(void)
{
	enum { ELEMENTS = 20000 };
	int *places = zeroed(ELEMENTS * sizeof(int)), *in = zeroed(ELEMENTS * sizeof(int));
	MPI_Datatype backwards, forwards = vector_of((struct layout){ 1, 1 }, ELEMENTS);

	for (int i = 0; i < ELEMENTS; i++)
		places[i] = ELEMENTS - 1 - i;
	MPI_Type_create_indexed_block(ELEMENTS, 1, places, MPI_INT, &backwards);
	MPI_Type_commit(&backwards);
	shift(places, forwards, in, backwards, 1);
	for (int i = 0; i < ELEMENTS; i++)
		expect(in[i] == i);
	MPI_Type_free(&backwards);
	MPI_Type_free(&forwards);
	free(places);
	free(in);
}

const struct test datatype_tests[] = {
	{ "vectors", vectors },
	{ "structures", structures },
	{ "reversal", reversal },
	{ NULL, NULL },
};
