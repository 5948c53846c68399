/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * This process's part of the device. A node is a segment, a number and one service thread. The
 * thread sleeps unless there is a retry to make, a connection step to take or an event to raise.
 *
 * The device lock guards the tables of objects and all of rdma_cm. The service thread holds it
 * while it works; posting and polling never take it. It comes before every other lock.
 */
#ifndef SV_NODE_H
#define SV_NODE_H

#include "link.h"

/* Changes in the child of a fork. An object from an earlier epoch is the parent's. */
extern uint32_t sv_epoch;

void sv_device_lock(void);
void sv_device_unlock(void);

/* Reads the settings, once in each process. Returns an errno. Takes the device lock. */
int sv_node_configure(void);

/* Also starts the node, if it is not running. Returns an errno. Takes the device lock. */
int sv_node_start(void);

/* Acts on what a requester left in an object's shared state. Any lock may be held. */
void sv_node_attend(enum sv_message_type type, uint32_t handle);

/* epoll_ctl on the service thread's set. */
int sv_node_watch(int operation, int fd, uint32_t events, void *object);

/* Reports the use of a parent's object after a fork, and returns the errno for it. */
__attribute__((cold)) int sv_inherited(const char *call);

#endif
