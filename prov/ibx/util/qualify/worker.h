// SPDX-License-Identifier: BSD-2-Clause
/* The other end of every check. It obeys orders, and drives its link between them. */
#pragma once

/* Returns when the socket is closed. */
void worker_run(int socket);
