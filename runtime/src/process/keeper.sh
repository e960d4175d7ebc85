# shellcheck shell=sh
# The keeper runs one command, and outlives all that the command starts.
#
# It is a child subreaper, so orphans become its children rather than init's. Descriptor 3 is a
# socket to the host. When that closes, by the host's choice or by its death, the watcher kills
# every descendant. Only built-ins are used until something refuses to die.
#
# The script and the command come in the environment, where no `pkill -f` matches them.

trap '' HUP INT QUIT PIPE ALRM TERM USR1 USR2 TSTP
eval "set -- $HALTABLE_COMMAND"
unset HALTABLE_KEEPER HALTABLE_COMMAND
exec 4<&0 5>&1 6>&2 </dev/null >/dev/null 2>&1

# The watcher.
(
    read -r _ <&3
    # Without a list of children, the process group is all that there is to go by.
    [ -r "/proc/$$/task/$$/children" ] || kill -KILL 0
    read -r self _ </proc/self/stat
    round=0
    while [ -r "/proc/$$/task/$$/children" ]; do
        read -r children <"/proc/$$/task/$$/children"
        [ "$children" = "$self" ] && exit 0
        for child in $children; do
            [ "$child" = "$self" ] || kill -KILL "$child"
        done
        round=$((round + 1))
        [ "$round" -lt 500 ] || sleep 0.01 || sleep 1
    done
    exit 1
) 4<&- 5>&- 6>&- &

# The command runs in the foreground, because `&` would make it ignore SIGINT for good. The outer
# subshell is only there to take a `kill -9 $PPID` in the keeper's place.
(
    (
        trap - HUP INT QUIT PIPE ALRM TERM USR1 USR2 TSTP
        # If this fails the host is gone, and the watcher may have finished before we existed.
        echo "started $!" >&3 || exit
        exec "$@" <&4 >&5 2>&6 3>&- 4<&- 5>&- 6>&-
    )
    exit $?
)
echo "exited $?" >&3
exec 4<&- 5>&- 6>&-
wait $!
