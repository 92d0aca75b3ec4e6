#!/bin/sh
# Runs a PostgreSQL on loopback for tests and benchmarks, until SIGQUIT or its parent's end. It installs Debian's if there is none.
#
#   postgres.sh FOLDER PORT [SERVER FLAGS]
#
# The URL is postgres://hostler:hostler@127.0.0.1:PORT/hostler, and that role has no more rights than Hostler needs.
# FOLDER must be one that any user can reach, such as a new one in /tmp.
set -eu
folder=$1 port=$2
shift 2

find_programs() { find /usr/lib/postgresql -name initdb 2>/dev/null | sort -V | tail -n 1; }
sudo=sudo user=
# PostgreSQL refuses to run as root.
[ "$(id -u)" != 0 ] || sudo='' user='--reuid=nobody --regid=nogroup --clear-groups'
(
    flock 9
    [ -n "$(find_programs)" ] || {
        $sudo apt-get update -q
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends postgresql
    } >&2
) 9<"$0"
programs=$(dirname "$(find_programs)")

[ -z "$user" ] || chown -R nobody "$folder"
cd "$folder"
# shellcheck disable=SC2086 # one word per flag
if [ ! -d data ]; then
    setpriv $user "$programs/initdb" --no-sync --auth-host=scram-sha-256 --auth-local=peer -E UTF8 --locale=C data >/dev/null
    printf '%s\n' "CREATE ROLE hostler LOGIN CREATEDB CREATEROLE PASSWORD 'hostler'" 'CREATE DATABASE hostler OWNER hostler' |
        setpriv $user "$programs/postgres" --single -F -D data postgres >/dev/null 2>&1
fi
# shellcheck disable=SC2086
exec setpriv $user --pdeathsig QUIT "$programs/postgres" -D data -h 127.0.0.1 -p "$port" -k '' -F "$@"
