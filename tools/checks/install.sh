#!/usr/bin/env bash
# Installs the committed tree in each way that a user would, and trains with the result.
#
#   tools/checks/install.sh [unused] [oldest] [package] [git] [library]    (all of them by default)
#
# `oldest` needs the Rust that Cargo.toml names: from rustup, or in the folder MOBIGRAD_OLDEST_RUST.
# `library` compares its speed with the binary of `package`. The last three each compile mobigrad.
set -euo pipefail
cd "$(dirname "$0")/../.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
work=$CARGO_TARGET_DIR/install
rm -rf "$work/clone"
git clone --quiet . "$work/clone"
cd "$work/clone"
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

fail() {
    echo "failed: $*" >&2
    exit 1
}

# Runs a program in an empty folder.
afresh() {
    rm -rf "$work/empty"
    mkdir "$work/empty"
    (cd "$work/empty" && "$@")
}

trains() {
    afresh "$work/$1/bin/mobigrad" train --epochs 1 --json 2>/dev/null >"$work/epoch.json"
    local accuracy
    accuracy=$(grep -o '"val_accuracy":[0-9.]*' "$work/epoch.json" | cut -d: -f2)
    [[ -s $work/empty/run/model.safetensors ]] || fail "$1: no model was saved"
    awk "BEGIN { exit !($accuracy > 0.6) }" || fail "$1: the accuracy is $accuracy"
    echo "$1: the installed binary reaches $accuracy in one epoch"
}

check_unused() {
    local edges folders name
    for edges in normal:src dev:"tests benches examples src"; do
        folders=${edges#*:}
        for name in $(cargo tree --locked --all-features --target all --edges "${edges%%:*}" \
            --depth 1 --prefix none | awk 'NR > 1 { gsub("-", "_"); print $1 }'); do
            # shellcheck disable=SC2086
            grep -rqE "\b$name::" $folders || fail "$name is not used in $folders"
        done
    done
    echo "unused: every dependency is used"
}

check_oldest() {
    local oldest
    oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    (
        if [[ -n ${MOBIGRAD_OLDEST_RUST:-} ]]; then
            PATH=$MOBIGRAD_OLDEST_RUST:$PATH
        else
            export RUSTUP_TOOLCHAIN=$oldest
        fi
        [[ $(rustc --version) == "rustc $oldest"* ]] || fail "Rust $oldest is not installed"
        cargo check --quiet --locked
    )
    echo "oldest: it compiles with Rust $oldest"
}

unpack() {
    cargo package --quiet --locked --no-verify
    crate=$CARGO_TARGET_DIR/package/mobigrad-$version.crate
    rm -rf "$work/mobigrad-$version"
    tar -xzmf "$crate" -C "$work"
}

check_package() {
    unpack
    local bytes
    bytes=$(wc -c <"$crate")
    ((bytes < 10000000)) || fail "the package has $bytes bytes"
    echo "package: $bytes bytes"
    cargo install --quiet --force --path "$work/mobigrad-$version" --root "$work/package"
    trains package
}

check_git() {
    git checkout --quiet -B installed
    cargo install --quiet --force --locked --git "file://$PWD" --root "$work/git" mobigrad
    trains git
}

# The first block of the README in this language.
readme_block() {
    awk -v fence="\`\`\`$1" '$0 == fence { on = 1; next } on && /^```/ { exit } on' README.md
}

# The CPU time of a program on one thread, which other work on the machine disturbs least.
seconds() {
    local TIMEFORMAT=%U
    { time RAYON_NUM_THREADS=1 afresh "$@" >/dev/null 2>&1; } 2>&1
}

check_library() {
    unpack
    local user=$work/user heavy ours theirs
    mkdir -p "$user/src/bin"
    readme_block rust >"$user/src/main.rs"
    cat >"$user/src/bin/timed.rs" <<'END'
use mobigrad::train::{Job, Settings};

fn main() -> mobigrad::Result<()> {
    let job = Job { out: "run".into(), ..Job::default() };
    job.run(|settings| Settings { epochs: 1, ..settings }, &false.into(), |_| {}).map(drop)
}
END
    cat >"$user/Cargo.toml" <<END
[package]
name = "user"
edition = "2024"

[workspace]

[dependencies]
mobigrad = { path = "../mobigrad-$version", default-features = false }

$(readme_block toml)
END
    (cd "$user" && cargo build --quiet && cargo tree --prefix none >tree.txt)
    heavy=$(grep -E '^(clap|ctrlc|ureq|rustls|image|zune-jpeg|fast_image_resize|mpi) ' "$user/tree.txt") &&
        fail "it depends on $heavy"
    echo "library: the README's example prints $(afresh "$CARGO_TARGET_DIR/debug/user")"

    for _ in 1 2 3; do
        ours+=$(seconds "$CARGO_TARGET_DIR/debug/timed")$'\n'
        theirs+=$(seconds "$work/package/bin/mobigrad" train --epochs 1)$'\n'
    done
    ours=$(sort -n <<<"${ours%?}" | head -1) theirs=$(sort -n <<<"${theirs%?}" | head -1)
    echo "library: an epoch takes $ours s in its dev profile, and $theirs s in the installed binary"
    awk "BEGIN { exit !($ours < 1.15 * $theirs) }" || fail "the dev profile is slower"
}

(($#)) || set -- unused oldest package git library
for check; do
    "check_$check"
done
