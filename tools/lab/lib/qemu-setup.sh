# shellcheck shell=bash
# Provides QEMU, the command that starts it, and QEMU_PLUGIN, which is empty if nothing can count.

QEMU=()
QEMU_PLUGIN=
QEMU_ROOT=$CACHE/qemu/backport

# unpack_qemu ROOT: Debian 12's own QEMU is too old for the plugin.
unpack_qemu() {
    local root=$1
    say "downloading QEMU and its libraries from Debian's trixie-backports"
    apt_prepare "$root/.apt" trixie
    apt_download_with_depends "$root/.apt" --target-release trixie-backports qemu-system-x86
    apt_unpack "$root/.apt" "$root"
    say "downloading QEMU's plugin header"
    apt_download_source "$root/.apt" qemu/trixie-backports
    mkdir -p "$root/usr/include"
    tar --extract --to-stdout --wildcards --occurrence --file "$root"/.apt/qemu_*.orig.tar.* \
        '*/include/*/qemu-plugin.h' >"$root/usr/include/qemu-plugin.h" ||
        die "cannot find qemu-plugin.h in QEMU's source"
    rm -rf "$root/.apt" "$root"/usr/share/{doc,locale,man}
}

# build_plugin OUTPUT INCLUDE_DIRECTORY
build_plugin() {
    local glib
    need cc gcc
    need pkg-config pkg-config
    glib=$(pkg-config --cflags glib-2.0 2>/dev/null) ||
        die "glib.h is missing: install the package libglib2.0-dev"
    read -r -a glib <<<"${glib//-I/-isystem }"
    say "building the PMU plugin for QEMU"
    quietly "build the PMU plugin" compile_c -shared -fPIC -fvisibility=hidden -flto -Wl,-z,now \
        -isystem "$2" "${glib[@]}" -o "$1" "$LAB"/qemu/*.c "$LAB"/model/*.c
    quietly "use the PMU plugin with this QEMU" timeout 60 "${QEMU[@]}" -accel tcg -M q35 \
        -nodefaults -display none -bios "$OVMF" -plugin "${1//,/,,},check=on"
}

# use_plugin QEMU_BINARY INCLUDE_DIRECTORY
use_plugin() {
    local version
    version=$(sources_digest "$LAB"/{qemu,model}/*.[ch] "$LAB/lib/qemu-setup.sh" \
        <(stat --format '%s %Y' "$1"))
    QEMU_PLUGIN=$CACHE/qemu/plugin-$version.so
    cached "$QEMU_PLUGIN" build_plugin "$2"
}

# use_unpacked_qemu ROOT LIBC_FOLDER
use_unpacked_qemu() {
    local libraries=$1/usr/lib/x86_64-linux-gnu libc=$1/$2/x86_64-linux-gnu
    export QEMU_MODULE_DIR=$libraries/qemu
    QEMU=("$libc/ld-linux-x86-64.so.2" --library-path "$libraries:$libc"
        "$1/usr/bin/qemu-system-x86_64" -L "$1/usr/share/qemu" -L "$1/usr/share/seabios")
}

use_backported_qemu() {
    cached "$QEMU_ROOT" unpack_qemu
    use_unpacked_qemu "$QEMU_ROOT" usr/lib
    use_plugin "$QEMU_ROOT/usr/bin/qemu-system-x86_64" "$QEMU_ROOT/usr/include"
}

use_debian_12_qemu() {
    local root
    root=$(fetch_packages --with-depends qemu-system-x86)
    use_unpacked_qemu "$root" lib
}

use_system_qemu() {
    need qemu-system-x86_64 qemu-system-x86
    QEMU=(qemu-system-x86_64)
}

use_qemu_without_mirror() {
    use_system_qemu
    if grep -qs qemu_plugin_translate_vaddr /usr/include/qemu-plugin.h; then
        use_plugin "$(command -v qemu-system-x86_64)" /usr/include
    else
        say "no Debian mirror (set TALLY_MIRROR), so using the system's QEMU, without counters"
    fi
}

qemu_setup() {
    if [[ $MACHINE == kvm ]]; then
        use_system_qemu
    elif [[ -n $(setting qemu) ]]; then
        use_debian_12_qemu
    elif [[ -e $QEMU_ROOT || -n $(debian_mirror) ]]; then
        use_backported_qemu
    else
        use_qemu_without_mirror
    fi
}
