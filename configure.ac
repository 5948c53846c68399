# SPDX-License-Identifier: BSD-2-Clause
AC_PREREQ([2.69])
m4_define([ibx_major], [0])
m4_define([ibx_minor], [1])
AC_INIT([ibx], [ibx_major.ibx_minor.0])
AC_SUBST([VERSION_MAJOR], [ibx_major])
AC_SUBST([VERSION_MINOR], [ibx_minor])
AC_CONFIG_AUX_DIR([config])
AC_CONFIG_MACRO_DIRS([config])
AM_INIT_AUTOMAKE([foreign subdir-objects no-dist-gzip dist-xz -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

m4_ifndef([PKG_PROG_PKG_CONFIG], [m4_fatal([install pkg-config, then run autogen.sh again])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([pkg-config is missing: install pkg-config])])

# IBX_NEED(VARIABLE, pkg-config module, Debian package, RPM package)
AC_DEFUN([IBX_NEED], [PKG_CHECK_MODULES([$1], [$2], [],
	[AC_MSG_ERROR([$2 is missing: install $3 (Debian, Ubuntu) or $4 (RPM)])])])

IBX_NEED([FABRIC], [libfabric >= 1.17], [libfabric-dev], [libfabric-devel])
IBX_NEED([VERBS], [libibverbs], [libibverbs-dev], [rdma-core-devel])
IBX_NEED([RDMACM], [librdmacm], [librdmacm-dev], [rdma-core-devel])
IBX_NEED([JANSSON], [jansson >= 2.11], [libjansson-dev], [jansson-devel])

AC_ARG_ENABLE([tests], [AS_HELP_STRING([--disable-tests], [build without Criterion and the tests])])
AS_IF([test "$enable_tests" != no],
	[IBX_NEED([CRITERION], [criterion], [libcriterion-dev], [criterion-devel])])
AM_CONDITIONAL([TESTS_ENABLED], [test "$enable_tests" != no])

# Only the benchmarks that count instructions need it.
AC_CHECK_HEADER([valgrind/callgrind.h])
AM_CONDITIONAL([HAVE_CALLGRIND], [test "$ac_cv_header_valgrind_callgrind_h" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR=-Werror])
AC_SUBST([WERROR])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
