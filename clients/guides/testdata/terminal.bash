#!/usr/bin/env bash
# What a page's shell begins with. $checkout is the repository, and $scratch a folder for the test's own files.
# shellcheck disable=SC2154
set -eo pipefail

# The shell leads a process group of its own, which ends with it, or with the test that holds descriptor 3.
trap 'kill -KILL 0' EXIT
{ read -r -u 3 || kill -KILL 0; } &

# serve COMMAND... stops what the page last served, starts this, and waits until it says that it is ready.
serve() {
	if [[ -n $server ]]; then
		kill "$server"
		wait "$server"
	fi
	: >"$scratch/ready"
	"$@" >"$scratch/ready" 2>>"$scratch/log" &
	server=$!
	until grep -qE '^(imago|cluster) ready' "$scratch/ready"; do
		kill -0 "$server"
		sleep 0.02
	done
}

imago() {
	if [[ $1 == serve ]]; then serve "$IMAGO" "$@"; else "$IMAGO" "$@"; fi
}

function ./imago { imago "$@"; }

make() {
	if [[ $* == cluster ]]; then serve "$checkout/conf/local-cluster"; else command make -C "$checkout" "$@"; fi
}

go() { (cd "$checkout" && GOBIN=$scratch command go "$@"); }
