#!/usr/bin/env bash
# install.sh BUILD SOURCE: installs a build and moves the result. A program must then build and run
# through pkg-config and through find_package. CC and CFLAGS are the build's.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

cmake --install "$1" --prefix first > /dev/null
mv first moved
libraries=$(dirname "$(find "$work/moved" -name libfusile.so)")
version=$(moved/bin/fusile --version)
readelf -d "$libraries/libfusile.so" | grep 'SONAME.*libfusile\.so\.[0-9]'
test -s moved/share/man/man1/fusile.1

cat > main.c <<'END'
#include <fusile/fusile.h>
#include <fusile/hfusion.h>
#include <stdio.h>
int main(void) { return printf("fusile %s\n", fus_version()) < 0; }
END

export PKG_CONFIG_PATH=$libraries/pkgconfig
$CC $CFLAGS main.c $(pkg-config --cflags --libs fusile) -o by_pkg_config
test "$(LD_LIBRARY_PATH=$libraries ./by_pkg_config)" = "$version"
test "fusile $(pkg-config --modversion fusile)" = "$version"

cat > CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.22)
project(user C)
find_package(fusile ${version#fusile } REQUIRED)
add_executable(by_cmake main.c)
target_link_libraries(by_cmake fusile::fusile)
if(EXISTS $libraries/libfusile_moe.so)
  find_package(fusile REQUIRED COMPONENTS moe)
  add_executable(moe_by_cmake moe.c)
  target_link_libraries(moe_by_cmake fusile::fusile_moe)
endif()
END
cat > moe.c <<'END'
#include <fusile/moe.h>
#include <stdio.h>
int main(void) { fus_moe_sent_free(NULL); return printf("fusile %s\n", fus_version()) < 0; }
END
cmake -B build -G Ninja -DCMAKE_PREFIX_PATH="$work/moved" > /dev/null
cmake --build build
test "$(build/by_cmake)" = "$version"

if [[ -e $libraries/libfusile_moe.so ]]; then
    test "$(build/moe_by_cmake)" = "$version"
    OMPI_CC=$CC MPICH_CC=$CC mpicc $CFLAGS moe.c $(pkg-config --cflags --libs fusile_moe) -o moe
    test "$(LD_LIBRARY_PATH=$libraries ./moe)" = "$version"
fi

# With nothing to be found, one message names every package.
if cmake -S "$2" -B bare -G Ninja -DCMAKE_FIND_ROOT_PATH="$work/empty" \
    -DCMAKE_FIND_ROOT_PATH_MODE_{LIBRARY,INCLUDE}=ONLY &> bare.log; then
    exit 1
fi
grep 'apt install libsleef-dev libprotobuf-c-dev libxxhash-dev libzip-dev' bare.log
