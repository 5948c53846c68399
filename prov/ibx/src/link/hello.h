/* SPDX-License-Identifier: BSD-2-Clause */
/* The part of a handshake that is the same on every transport. */
#pragma once

#include "link/link.h"

/* Adds what this end says of itself. */
struct ibx_hello ibx_hello_complete(struct ibx_transport *transport, struct ibx_hello hello);

/* Why we cannot work with the sender of a request, or of an accept. NULL if we can. */
const char *ibx_request_objection(const struct ibx_transport *transport,
				  const struct ibx_hello *hello);
const char *ibx_accept_objection(const struct ibx_transport *transport,
				 const struct ibx_hello *hello);
