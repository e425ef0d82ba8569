# shellcheck shell=bash
# `lab fetch`: unmodified files from Debian 12, for use as guests.

# unpack_packages ROOT DOWNLOADER NAME...
unpack_packages() {
    local root=$1 downloader=$2
    shift 2
    say "downloading $* from Debian 12"
    apt_prepare "$root/.apt" bookworm
    "$downloader" "$root/.apt" "$@"
    apt_unpack "$root/.apt" "$root"
    rm -rf "$root/.apt"
}

# download_kernel STATE METAPACKAGE: the one package that holds the metapackage's kernel.
download_kernel() {
    local image
    image=$(apt-cache --config-file "$1/apt.conf" depends "$2" |
        sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
    [[ -n $image ]] || die "the mirror has no $2"
    apt_download "$1" "$image"
}

# package_root DOWNLOADER NAME...
package_root() {
    local root
    root=$CACHE/packages/$2-$(digest <<<"$*")
    cached "$root" unpack_packages "$@"
    echo "$root"
}

# package_file PATTERN DOWNLOADER NAME
package_file() {
    local root file
    root=$(package_root "${@:2}")
    file=$(find "$root" -maxdepth 3 -type f -path "*/$1" -print -quit)
    [[ -n $file ]] || die "the package $3 has no $1"
    echo "$file"
}

fetch_packages() {
    local downloader=apt_download names=() word
    for word; do
        if [[ $word == --with-depends ]]; then
            downloader=apt_download_with_depends
        elif [[ $word =~ ^[a-z0-9][a-z0-9.+-]+$ ]]; then
            names+=("$word")
        else
            usage_error "'$word' is not a package name"
        fi
    done
    ((${#names[@]})) || usage_error "fetch package: name at least one package"
    package_root "$downloader" "${names[@]}"
}

fetch() {
    case ${1-} in
    kernel-cloud) package_file 'boot/vmlinuz-*' download_kernel linux-image-cloud-amd64 ;;
    kernel-generic) package_file 'boot/vmlinuz-*' download_kernel linux-image-amd64 ;;
    kernel-6.12) package_file 'boot/vmlinuz-*' download_kernel linux-image-6.12-cloud-amd64 ;;
    modules-cloud) package_root download_kernel linux-image-cloud-amd64 ;;
    busybox) package_file bin/busybox apt_download busybox-static ;;
    memtest) package_file boot/memtest86+x64.bin apt_download memtest86+ ;;
    firmware) need_file "$OVMF" ovmf && echo "$OVMF" ;;
    event-tables) fetch_tables ;;
    package) fetch_packages "${@:2}" ;;
    *) usage_error "cannot fetch '${1-}': choose kernel-cloud, kernel-generic, kernel-6.12," \
        "modules-cloud, busybox, memtest, firmware, event-tables or package NAME..." ;;
    esac
}
