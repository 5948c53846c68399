/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer is attached on first use and stays so until it dies, which costs one descriptor and one
 * mapping. A queue pair's reference keeps a dead peer apart from a new process with its number.
 */
#include "peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "node.h"

struct sv_peer sv_self = { .self = true };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, sv_peer) peers;
/* Each entry holds a reference. */
static struct sv_peer *current[SV_MAX_NODES];

static void put_locked(struct sv_peer *peer)
{
	if (--peer->references)
		return;
	LIST_REMOVE(peer, entry);
	if (!peer->self)
		sv_segment_detach(peer->segment);
	sv_link_put(peer->link);
	free(peer);
}

static void forget(uint32_t node)
{
	struct sv_peer *peer = current[node];

	current[node] = NULL;
	put_locked(peer);
}

static int attach(uint32_t node)
{
	struct sv_peer *peer, found = { .segment = sv_segment, .node = node, .references = 1 };
	char name[32];
	int fd, error;

	snprintf(name, sizeof(name), "node/%u", node);
	fd = sv_name_connect(name, &found.pid);
	if (fd < 0)
		return -fd;
	found.self = node == sv_segment->node;
	error = found.self ? 0 : sv_segment_attach(found.pid, &found.segment);
	if (error) {
		close(fd);
		return error;
	}
	found.link = sv_link_open(fd);
	peer = found.link ? malloc(sizeof(*peer)) : NULL;
	if (!peer) {
		if (found.link)
			sv_link_put(found.link);
		if (!found.self)
			sv_segment_detach(found.segment);
		return ENOMEM;
	}
	*peer = found;
	LIST_INSERT_HEAD(&peers, peer, entry);
	current[node] = peer;
	return 0;
}

struct sv_peer *sv_peer_get(uint32_t node)
{
	struct sv_peer *peer;
	int error = 0;

	if (!node || node >= SV_MAX_NODES)
		return sv_null(ESRCH);
	pthread_mutex_lock(&mutex);
	if (current[node] && !sv_segment_alive(current[node]->segment))
		forget(node);
	if (!current[node])
		error = attach(node);
	peer = current[node];
	if (peer)
		peer->references++;
	pthread_mutex_unlock(&mutex);
	return peer ? peer : sv_null(error);
}

struct sv_peer *sv_peer_get_process(pid_t pid)
{
	uint32_t node = pid == getpid() ? sv_segment->node : 0;
	struct sv_segment *segment;
	struct sv_peer *peer;

	pthread_mutex_lock(&mutex);
	LIST_FOREACH(peer, &peers, entry) {
		if (peer->pid == pid && sv_segment_alive(peer->segment))
			node = peer->node;
	}
	pthread_mutex_unlock(&mutex);
	if (!node) {
		if (sv_errno(sv_segment_attach(pid, &segment)))
			return NULL;
		node = segment->node;
		sv_segment_detach(segment);
	}
	return sv_peer_get(node);
}

void sv_peer_put(struct sv_peer *peer)
{
	if (!peer)
		return;
	pthread_mutex_lock(&mutex);
	put_locked(peer);
	pthread_mutex_unlock(&mutex);
}

void sv_peer_lost(const struct sv_link *link)
{
	struct sv_peer *peer;

	pthread_mutex_lock(&mutex);
	LIST_FOREACH(peer, &peers, entry) {
		if (peer->link == link && current[peer->node] == peer) {
			forget(peer->node);
			break;
		}
	}
	pthread_mutex_unlock(&mutex);
}

void sv_peer_wake(struct sv_peer *peer, enum sv_message_type type, uint32_t handle)
{
	if (peer->self)
		sv_node_attend(type, handle);
	else
		sv_link_send(peer->link, &(struct sv_message){ .type = type, .handle = handle });
}

/* Lists length bytes of a buffer from offset on, and returns the number of parts. */
static int slice(struct sv_buffer buffer, size_t offset, size_t length, struct iovec *parts)
{
	int count = 0;

	for (int i = 0; i < buffer.count && length; i++) {
		const struct iovec *part = &buffer.parts[i];

		if (offset >= part->iov_len) {
			offset -= part->iov_len;
			continue;
		}
		parts[count].iov_base = (char *)part->iov_base + offset;
		parts[count].iov_len = sv_min(part->iov_len - offset, length);
		length -= parts[count++].iov_len;
		offset = 0;
	}
	return count;
}

static void copy_within(enum sv_direction direction, const struct iovec *parts, int count,
			char *target)
{
	for (int i = 0; i < count; target += parts[i++].iov_len) {
		if (direction == SV_TO_PEER)
			memmove(target, parts[i].iov_base, parts[i].iov_len);
		else
			memmove(parts[i].iov_base, target, parts[i].iov_len);
	}
}

int sv_peer_copy(const struct sv_peer *peer, enum sv_direction direction, struct sv_buffer buffer,
		 size_t offset, uint64_t address, size_t length)
{
	/* One system call moves a little less than the largest message. */
	while (length) {
		struct iovec parts[SV_MAX_PARTS], remote = { (void *)address, length };
		int count = slice(buffer, offset, length, parts);
		ssize_t moved;

		if (peer->self) {
			copy_within(direction, parts, count, remote.iov_base);
			break;
		}
		/* A dead peer's process id may belong to someone else by now. */
		if (!sv_segment_alive(peer->segment))
			return ESRCH;
		moved = direction == SV_TO_PEER ?
				process_vm_writev(peer->pid, parts, count, &remote, 1, 0) :
				process_vm_readv(peer->pid, parts, count, &remote, 1, 0);
		if (moved <= 0)
			return !sv_segment_alive(peer->segment) ? ESRCH : moved ? errno : EFAULT;
		offset += moved;
		address += moved;
		length -= moved;
	}
	return 0;
}

void sv_peers_before_fork(void)
{
	pthread_mutex_lock(&mutex);
}

void sv_peers_after_fork(bool child)
{
	if (child) {
		for (struct sv_peer *peer = LIST_FIRST(&peers), *next; peer; peer = next) {
			next = LIST_NEXT(peer, entry);
			current[peer->node] = NULL;
			free(peer);
		}
		LIST_INIT(&peers);
	}
	pthread_mutex_unlock(&mutex);
}
