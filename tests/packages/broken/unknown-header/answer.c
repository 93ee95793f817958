#include <no_debian_package_has_this.h>
