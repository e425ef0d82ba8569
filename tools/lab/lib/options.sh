# shellcheck shell=bash
# The options of `lab boot`.

declare -A OPTION=([cores]=1 [memory]=512 [append]='' [deterministic]='')
# shellcheck disable=SC2034 # Both emulators boot it.
OVMF=${TALLY_OVMF:-/usr/share/ovmf/OVMF.fd}
# Less than this, and OVMF stops without a word.
MIN_MEMORY_MIB=64

check_options() {
    local name
    for name in work serial-port; do
        [[ -n ${OPTION[$name]-} ]] || usage_error "boot: --$name is required"
    done
    for name in serial-port cores memory; do
        [[ ${OPTION[$name]} =~ ^[1-9][0-9]{0,8}$ ]] ||
            usage_error "boot: --$name must be a positive number, not '${OPTION[$name]}'"
    done
    [[ ${OPTION[disk]+disk}${OPTION[kernel]+kernel} =~ ^(disk|kernel)$ ]] ||
        usage_error "boot: give either --disk or --kernel"
    [[ -z ${OPTION[deterministic]} || ${OPTION[cores]} == 1 ]] ||
        usage_error "--deterministic allows only one core"
    ((OPTION[memory] >= MIN_MEMORY_MIB)) ||
        usage_error "$MACHINE needs at least $MIN_MEMORY_MIB MiB of memory"
}

resolve_paths() {
    local name
    for name in disk kernel initrd; do
        [[ -v OPTION[$name] ]] || continue
        [[ -f ${OPTION[$name]} && -r ${OPTION[$name]} ]] ||
            usage_error "boot: cannot read ${OPTION[$name]}"
        OPTION[$name]=$(realpath "${OPTION[$name]}")
    done
    mkdir -p "${OPTION[work]}" 2>/dev/null || die "boot: cannot create ${OPTION[work]}"
}

read_options() {
    while (($#)); do
        case $1 in
        --deterministic)
            OPTION[deterministic]=on
            shift
            ;;
        --work | --disk | --serial-port | --cores | --memory | --kernel | --initrd | --append)
            (($# >= 2)) || usage_error "boot: $1 needs a value"
            OPTION[${1#--}]=$2
            shift 2
            ;;
        *) usage_error "boot: unknown option '$1'" ;;
        esac
    done
    check_options
    resolve_paths
}

# check_size MAX_CORES MAX_MEMORY_MIB
check_size() {
    ((OPTION[cores] <= $1)) || usage_error "$MACHINE has at most $1 cores, not ${OPTION[cores]}"
    ((OPTION[memory] <= $2)) ||
        usage_error "$MACHINE has at most $2 MiB of memory, not ${OPTION[memory]}"
}
