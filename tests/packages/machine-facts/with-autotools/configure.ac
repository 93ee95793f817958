AC_INIT([facts], [1.0])
AC_CHECK_SIZEOF([void *])
AC_SUBST([ac_cv_sizeof_void_p])
AC_SUBST([machine], [$(uname -m)])
AC_CONFIG_FILES([facts.py])
AC_OUTPUT
