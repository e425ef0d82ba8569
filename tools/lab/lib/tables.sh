# shellcheck shell=bash
# `lab fetch event-tables`: perf's tables of events and metrics, from Linux's source in Debian.
# tools/libtally/table_folder.c looks for them in the same place.

# newest_linux_source STATE: 6.12 in Debian 13 has no metrics for Granite Rapids, but its backports do.
newest_linux_source() {
    apt-cache --config-file "$1/apt.conf" pkgnames linux-source- |
        grep -E '^linux-source-[0-9.]+$' | sort --version-sort | tail -n 1
}

# write_tables_notice PACKAGE VERSION
write_tables_notice() {
    cat <<NOTICE
The folders beside this file are unmodified copies from tools/perf/pmu-events/arch in the
source of Linux, as Debian's package $1 has it in version $2.

Copyright Linus Torvalds and many others. They are under version 2 of the GNU General Public
License, which is in the file GPL-2.0, and come with no warranty. These files are their own
source. Tallyvisor reads them as data, and none of its programs contains them.
NOTICE
}

# extract_tables PACKAGE FILE.deb FOLDER: unpacks 26 MB out of 1.5 GB, without storing the rest.
extract_tables() {
    dpkg-deb --fsys-tarfile "$2" | tar --extract --to-stdout "./usr/src/$1.tar.xz" |
        tar --extract --xz --no-same-owner --no-same-permissions --directory "$3" \
            --strip-components 1 "$1/tools/perf/pmu-events/arch" "$1/LICENSES/preferred/GPL-2.0"
}

# make_tables FOLDER
make_tables() {
    local folder=$1 package arch file
    # Not local: the trap runs after this function has ended.
    download=$folder/.apt
    trap 'rm -rf "$download"' EXIT
    say "downloading perf's tables of events and metrics, once: they are in Linux's source," \
        "about 170 MB from Debian"
    # A mistyped event may be all that led here, so give up soon on a mirror that does not answer.
    APT_SETTINGS='Acquire::Retries "1"; Acquire::http::Timeout "10";' apt_prepare "$download" trixie
    package=$(newest_linux_source "$download") || die "the mirror has no linux-source"
    apt_download "$download" "$package"
    file=$(echo "$download"/cache/archives/*.deb)
    quietly "unpack $package" extract_tables "$package" "$file" "$download"
    arch=$download/tools/perf/pmu-events/arch
    mv "$arch/x86" "$download/LICENSES/preferred/GPL-2.0" "$folder"
    [[ ! -d $arch/common ]] || mv "$arch/common" "$folder"
    write_tables_notice "$package" "$(dpkg-deb --field "$file" Version)" >"$folder/NOTICE"
    rm -rf "$download"
}

fetch_tables() {
    cached "$CACHE/pmu-events" make_tables
    echo "$CACHE/pmu-events"
}
