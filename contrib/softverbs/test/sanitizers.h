/* SPDX-License-Identifier: BSD-2-Clause */
/* gcc and clang announce TSan in different ways. */
#ifndef SV_TEST_SANITIZERS_H
#define SV_TEST_SANITIZERS_H

#if defined(__SANITIZE_THREAD__)
#define UNDER_TSAN
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define UNDER_TSAN
#endif
#endif

#endif
