# shellcheck shell=bash
# What the scripts share. Source it from the repository's root.

build_packages=(build-essential ca-certificates cmake ninja-build pkg-config libcurl4-openssl-dev libevent-dev
    libjansson-dev libonnx-dev libprotobuf-c-dev libsqlite3-dev libssl-dev libyajl-dev node-llhttp protobuf-c-compiler
    zlib1g-dev libpcre2-dev libutf8proc-dev libcmocka-dev libsimde-dev libavformat-dev libavcodec-dev
    libavutil-dev libswresample-dev libswscale-dev tzdata libjs-chart.js libinih-dev libzstd-dev libxxhash-dev)
# The FPGA module needs the first two, and its simulated card the last too. The rest builds without them.
# shellcheck disable=SC2034
fpga_packages=(libxrt-dev uuid-dev verilator)

# system_apt WORD...: apt-get as root. It fails beside another, so scripts that run at once take turns.
system_apt() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    flock --close /var/lib/apt "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
}

# install_packages NAME...: installs those Debian packages that are missing.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This system has no apt-get; it needs its own equivalents of: $*" >&2
        return
    fi
    local name missing=()
    for name in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] || missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}" >&2
    system_apt update
    system_apt install -y --no-install-recommends "${missing[@]}"
}

# unpack_package NAME: puts a Debian package's files in the user's cache, runs none of its scripts, and prints the folder.
unpack_package() {
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/helmgemm-tools/$1
    if [[ ! -d $folder/files ]]; then
        mkdir -p "$folder"
        (cd "$folder" && rm -f ./*.deb && system_apt update && apt-get download -qq "$1" &&
            dpkg-deb --extract ./*.deb part && mv part files) >&2 || return
    fi
    echo "$folder/files"
}

# unpack_sysroot ARCHITECTURE NAME...: as unpack_package, for another machine's packages and all that they depend on.
# apt keeps its lists and its state in that folder too, so the system's own stay as they are.
unpack_sysroot() {
    local folder package link
    folder=${XDG_CACHE_HOME:-$HOME/.cache}/helmgemm-tools/sysroot-$1-$(cksum <<<"$*" | cut -d ' ' -f 1)
    if [[ ! -d $folder/files ]]; then
        local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State=$folder/apt"
            -o Dir::State::status=/dev/null -o "Dir::Cache=$folder/apt" -o Debug::NoLocking=true
            -o "APT::Sandbox::User=$(id -un)")
        mkdir -p "$folder"/apt/{lists,archives}/partial
        { "${apt[@]}" update && "${apt[@]}" install -y --download-only --no-install-recommends "${@:2}"; } >&2 || return
        for package in "$folder"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$folder/part" || return; done
        while read -r link; do
            ln -sfnr "$folder/part$(readlink "$link")" "$link" || return
        done < <(find "$folder/part" -lname '/*')
        rm -r "$folder/apt" && mv "$folder/part" "$folder/files" || return
    fi
    echo "$folder/files"
}

# configure FOLDER [CMAKE_OPTION...]
configure() {
    install_packages "${build_packages[@]}"
    cmake -S . -B "$1" -G Ninja "${@:2}"
}

# configure_arm FOLDER [CMAKE_OPTION...]: for aarch64, with its programs run by qemu. It has no modules.
configure_arm() {
    local sysroot
    install_packages g++-aarch64-linux-gnu qemu-user
    sysroot=$(unpack_sysroot arm64 libc6-dev libstdc++6 libcurl4-openssl-dev libevent-dev libjansson-dev \
        libprotobuf-c-dev libsqlite3-dev libssl-dev libyajl-dev zlib1g-dev libpcre2-dev libutf8proc-dev libcmocka-dev \
        libinih-dev libzstd-dev libxxhash-dev) || return
    configure "$1" --toolchain cmake/aarch64.cmake -DCMAKE_SYSROOT="$sysroot" -DHELMGEMM_CUDA=OFF "${@:2}"
}

# build FOLDER [TARGET...]
build() {
    cmake --build "$1" --parallel "$(nproc)" -- "${@:2}"
}

# python_environment NAME REQUIREMENTS_FILE: makes a virtual environment in the user's cache, and prints its folder.
python_environment() {
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/helmgemm-tools/$1
    install_packages python3-venv >&2 || return
    [[ -x $folder/bin/pip ]] || /usr/bin/python3 -m venv "$folder" >&2 || return
    "$folder/bin/pip" install --quiet --disable-pip-version-check -r "$2" >&2 || return
    echo "$folder"
}
