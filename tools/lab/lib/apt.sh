# shellcheck shell=bash
# Downloads from Debian with apt state of our own: no root, and the system's apt is untouched.

KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# system_mirror LABEL: the address of the archive with that label in the system's apt settings.
system_mirror() {
    # shellcheck disable=SC2016 # $(REPO_URI) is apt's own syntax.
    apt-get indextargets --format '$(REPO_URI)' "Label: $1" 2>/dev/null | sed -n 1p
}

# configured_mirror: the same, for a system on which `apt-get update` has never run.
configured_mirror() {
    # shellcheck disable=SC2016
    apt-get indextargets --no-release-info --format '$(REPO_URI)' 2>/dev/null |
        sed -n '\|/debian/$|{p;q}'
}

# debian_mirror: prints nothing if there is none.
debian_mirror() {
    local mirror=${TALLY_MIRROR-}
    command -v apt-get >/dev/null && [[ -r $KEYRING ]] || return 0
    [[ -n $mirror ]] || mirror=$(system_mirror Debian)
    [[ -n $mirror ]] || mirror=$(configured_mirror)
    echo "$mirror"
}

how_to_get_a_mirror() {
    command -v apt-get >/dev/null && [[ -r $KEYRING ]] ||
        echo -n "install apt, dpkg and Debian's archive keyring, and "
    echo "set TALLY_MIRROR to the address of a Debian mirror"
}

# apt_sources RELEASE
apt_sources() {
    local mirror security='' from="[arch=amd64 signed-by=$KEYRING]"
    mirror=$(debian_mirror)
    [[ -n $mirror ]] || die "guests and emulators come from Debian: $(how_to_get_a_mirror)"
    case $1 in
    bookworm)
        echo "deb $from $mirror bookworm main"
        [[ -n ${TALLY_MIRROR-} ]] || security=$(system_mirror Debian-Security)
        [[ -z $security ]] || echo "deb $from $security bookworm-security main"
        ;;
    trixie)
        echo "deb $from $mirror trixie main"
        echo "deb $from $mirror trixie-backports main"
        echo "deb-src $from $mirror trixie-backports main"
        ;;
    trixie-source)
        echo "deb-src $from $mirror trixie main"
        ;;
    esac
}

# private_apt STATE ARGS...
private_apt() {
    local state=$1
    shift
    # The system's hooks would try to clean or refresh the system's own state.
    apt-get --quiet --yes --config-file "$state/apt.conf" "$@"
}

# apt_prepare STATE RELEASE: makes fresh apt state. Stale indexes name files that are gone.
# APT_SETTINGS may override its settings.
apt_prepare() {
    local state=$1 release=$2
    mkdir -p "$state"/{lists/partial,cache/archives/partial,none}
    apt_sources "$release" >"$state/sources.list"
    : >"$state/status"
    cat >"$state/apt.conf" <<CONF
Dir::Etc::SourceList "$state/sources.list";
Dir::Etc::SourceParts "$state/none";
Dir::Etc::Preferences "$state/none/preferences";
Dir::Etc::PreferencesParts "$state/none";
Dir::State::Lists "$state/lists";
Dir::State::status "$state/status";
Dir::State::extended_states "$state/extended_states";
Dir::Cache "$state/cache";
APT::Architecture "amd64";
APT::Install-Recommends "false";
APT::Sandbox::User "$(id -un 2>/dev/null || echo root)";
Acquire::Languages "none";
Acquire::Retries "3";
${APT_SETTINGS-}
Debug::NoLocking "true";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONF
    quietly "read the package lists of Debian $release (TALLY_MIRROR names another mirror)" \
        private_apt "$state" --error-on=any update
}

# apt_download STATE NAME...
apt_download() {
    local state=$1
    shift
    (cd "$state/cache/archives" && quietly "download $*" private_apt "$state" download "$@")
}

# apt_download_with_depends STATE ARGS...
apt_download_with_depends() {
    local state=$1
    shift
    quietly "download ${*: -1}" private_apt "$state" --download-only install "$@"
}

# apt_download_source STATE NAME: leaves the source tarballs in STATE.
apt_download_source() {
    (cd "$1" && quietly "download the source of $2" \
        private_apt "$1" source --tar-only --download-only "$2")
}

# apt_unpack STATE ROOT: unpacks all that was downloaded.
apt_unpack() {
    local package
    for package in "$1"/cache/archives/*.deb; do
        quietly "unpack ${package##*/}" dpkg-deb --extract "$package" "$2"
    done
}
