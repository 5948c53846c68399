/* SPDX-License-Identifier: BSD-2-Clause */
/* The ends of work requests: what each gives back, and what the owner is told. */
#pragma once

#include "link/rc/rc.h"

ibx_work_done ibx_rc_work_done;
ibx_work_failed ibx_rc_work_failed;

/* For ibx_link_ops. */
uint32_t ibx_rc_survey(struct ibx_link *link, ibx_work_test *test);
