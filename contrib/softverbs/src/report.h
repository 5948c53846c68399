/* SPDX-License-Identifier: BSD-2-Clause */
/* Lines on stderr. Each is one write, so that processes do not interleave; errno is preserved. */
#ifndef SV_REPORT_H
#define SV_REPORT_H

/* A broken rule or a planted fault. The quiet setting silences these. */
__attribute__((cold, format(printf, 1, 2))) void sv_report(const char *format, ...);

/* Why the device itself cannot work. Never silenced. */
__attribute__((cold, format(printf, 1, 2))) void sv_complain(const char *format, ...);

/* Reports a broken rule, and yields the result that the caller gives for it. */
#define sv_refuse(result, ...) (sv_report(__VA_ARGS__), (result))

#endif
