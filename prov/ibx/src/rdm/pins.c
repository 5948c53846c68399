// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/pins.h"

enum { FIRST_PIECE = 256 << 10, LARGEST_PIECE = 4 << 20, PIECES_IN_FLIGHT = 3 };

typedef struct ibx_pin *pin_maker(struct ibx_op *op, struct ibx_range bytes, unsigned int access);

static struct ibx_registrar *registrar_of(const struct ibx_op *op)
{
	return &op->ep->base.domain->registrar;
}

static struct ibx_pin *count(struct ibx_op *op, struct ibx_pin *pin, bool hit)
{
	op->ep->base.statistics.cache_hits += pin && hit;
	op->ep->base.statistics.cache_misses += pin && !hit;
	return pin;
}

static struct ibx_pin *cached(struct ibx_op *op, struct ibx_range bytes, unsigned int access)
{
	bool hit = false;
	struct ibx_pin *pin =
		ibx_pin_cached(registrar_of(op), bytes, op->local.size <= IBX_COPY_SIZE, &hit);

	return count(op, pin, hit);
}

static struct ibx_pin *on_demand(struct ibx_op *op, struct ibx_range bytes, unsigned int access)
{
	return count(op, ibx_pin_on_demand(registrar_of(op), bytes, access), true);
}

static struct ibx_pin *once(struct ibx_op *op, struct ibx_range bytes, unsigned int access)
{
	return count(op, ibx_pin_once(registrar_of(op), bytes, access), false);
}

static bool pin_all(struct ibx_op *op, pin_maker *make, unsigned int access)
{
	for (; op->pin_count < op->local.count; op->pin_count++) {
		const struct ibx_segment *segment = &op->local.at[op->pin_count];

		op->pins[op->pin_count] = make(op, ibx_segment_bytes(segment), access);
		if (!op->pins[op->pin_count]) {
			ibx_op_unpin(op);
			return false;
		}
	}
	for (uint32_t i = 0; i < op->pin_count; i++)
		op->local.at[i].key = op->pins[i]->mr->lkey;
	op->registered = true;
	return true;
}

/* One packet's worth is copied in little more time than a hit takes. */
bool ibx_op_pin_cached(struct ibx_op *op)
{
	return op->local.size > IBX_RDM_EAGER_SIZE && pin_all(op, cached, 0);
}

bool ibx_op_pin_cheaply(struct ibx_op *op, unsigned int access)
{
	return ibx_op_pin_cached(op) ||
	       (op->local.size > IBX_COPY_SIZE && pin_all(op, on_demand, access));
}

bool ibx_op_pin_once(struct ibx_op *op, unsigned int access)
{
	return op->local.size > IBX_COPY_SIZE && pin_all(op, once, access);
}

void ibx_op_unpin(struct ibx_op *op)
{
	while (op->pin_count)
		ibx_pin_release(op->pins[--op->pin_count]);
}

void ibx_pieces_begin(struct ibx_op *op)
{
	op->pieces = (struct ibx_pieces){ .size = FIRST_PIECE };
}

static int wait_for_pieces(struct ibx_link *link)
{
	link->stalled = true;
	return -FI_EAGAIN;
}

int ibx_pieces_advance(struct ibx_link *link, struct ibx_op *op, unsigned int access,
		       size_t smallest)
{
	struct ibx_segment *next = &op->local.at[op->local.first];
	struct ibx_pieces *pieces = &op->pieces;
	size_t size = ibx_min(next->size, pieces->size);
	struct ibx_pin *pin;

	if (op->pin_count)
		return 0;
	if (link->pieces_out >= PIECES_IN_FLIGHT)
		return wait_for_pieces(link);
	while (!(pin = once(op, (struct ibx_range){ next->address, next->address + size },
			    access))) {
		if (link->pieces_out)
			return wait_for_pieces(link);
		if (size <= smallest)
			return -FI_ENOMEM;
		pieces->size = size /= 2;
	}
	pin->owner = op;
	op->pins[op->pin_count++] = pin;
	next->key = pin->mr->lkey;
	pieces->left = size;
	pieces->size = ibx_min(2 * pieces->size, LARGEST_PIECE);
	return 0;
}

struct ibx_pin *ibx_piece_use(struct ibx_op *op, size_t size)
{
	op->pieces.left -= size;
	if (op->pieces.left)
		return NULL;
	op->link->pieces_out++;
	return op->pins[--op->pin_count];
}

struct ibx_op *ibx_piece_end(struct ibx_pin *pin)
{
	struct ibx_op *op = pin->owner;

	op->link->pieces_out--;
	ibx_pin_release(pin);
	return op;
}
