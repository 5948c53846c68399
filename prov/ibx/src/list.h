/* SPDX-License-Identifier: BSD-2-Clause */
/* A doubly linked list of members that live inside their objects. */
#pragma once

#include <stdbool.h>

#include "compiler.h"

/* A ring. The head is a member like any other. */
struct ibx_list {
	struct ibx_list *next, *previous;
};

IBX_INLINE void ibx_list_init(struct ibx_list *head)
{
	head->next = head->previous = head;
}

IBX_INLINE bool ibx_list_is_empty(const struct ibx_list *head)
{
	return head->next == head;
}

IBX_INLINE void ibx_list_append(struct ibx_list *head, struct ibx_list *member)
{
	struct ibx_list *last = head->previous;

	member->next = head;
	member->previous = last;
	last->next = member;
	head->previous = member;
}

IBX_INLINE void ibx_list_remove(struct ibx_list *member)
{
	struct ibx_list *next = member->next, *previous = member->previous;

	previous->next = next;
	next->previous = previous;
}

/* The list must not be empty. */
static inline struct ibx_list *ibx_list_pop(struct ibx_list *head)
{
	struct ibx_list *first = head->next;

	head->next = first->next;
	head->next->previous = head;
	/* That has done this already, but clang's analyzer cannot tell. */
	if (head->previous == first)
		head->previous = head;
	return first;
}

/* Moves all members of one list to the end of another. */
static inline void ibx_list_splice(struct ibx_list *to, struct ibx_list *from)
{
	if (ibx_list_is_empty(from))
		return;
	from->next->previous = to->previous;
	to->previous->next = from->next;
	from->previous->next = to;
	to->previous = from->previous;
	ibx_list_init(from);
}

/* For a member that keeps pointing to itself while it is in no list. Harmless then. */
static inline void ibx_list_leave(struct ibx_list *member)
{
	ibx_list_remove(member);
	ibx_list_init(member);
}

/* To the end of a list, from another or from the same. */
static inline void ibx_list_move(struct ibx_list *head, struct ibx_list *member)
{
	ibx_list_remove(member);
	ibx_list_append(head, member);
}

/* The loop's body may remove the member that it is at. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `at` is a name to declare. */
#define IBX_LIST_FOREACH(at, head) \
	for (struct ibx_list *at = (head)->next, *at##_next; at##_next = at->next, at != (head); \
	     at = at##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline size_t ibx_list_length(const struct ibx_list *head)
{
	size_t length = 0;

	IBX_LIST_FOREACH(at, head)
		length++;
	return length;
}

/* The object whose `field` is the list's first member, or NULL. */
#define ibx_list_first(head, type, field) \
	(ibx_list_is_empty(head) ? NULL : ibx_container((head)->next, type, field))
