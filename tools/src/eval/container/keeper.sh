# shellcheck shell=sh
# The container's main process. It signals a call's processes on request, and exits at the end of
# its input, which ends the container. It uses only built-ins, so it works at the process limit.
#
# A request is "CALL SIGNAL LEADER MARK", and its answer "CALL found COUNT". A call's processes are
# those in the session of its leader, and those with its mark (see call.sh), but not the leader.

exec 2>/dev/null
trap '' HUP INT QUIT PIPE ALRM TERM USR1 USR2 TSTP

# Lists the call's processes in $found. Each is stopped, so that it neither forks nor takes the
# keeper's share of the processor. For the signal 0 one is enough, and it is left alone.
find_processes() {
    found='' seen=' ' again=1 passes=0
    # A process may fork after it is listed, and be gone before it is read. So the list is read
    # again, though not for ever: other calls' processes come and go too.
    while [ "$again" ] && [ $((passes += 1)) -le 32 ]; do
        again=
        for folder in /proc/[0-9]*; do
            pid=${folder#/proc/}
            case $seen in *" $pid "*) continue ;; esac
            seen="$seen$pid " stat=
            # The name, in brackets, may hold anything. The fields come after it.
            while read -r line; do stat=$line; done <"$folder/stat"
            # shellcheck disable=SC2086
            set -- ${stat##*) }
            state=$1 session=$4 threads=${18:-0} limit=${23}
            if [ "$threads" = 0 ]; then
                again=1
            elif [ "$session" = "$leader" ] || [ "$limit" = "$mark" ]; then
                again=1
                [ "$pid" = "$leader" ] || [ "$state$threads" = Z1 ] && continue
                found="$found $pid"
                [ "$signal" = 0 ] && return
                kill -STOP "$pid"
            fi
        done
    done
}

serve() {
    while read -r call signal leader mark; do
        [ "$signal" = 0 ] || kill -STOP "-$leader"
        find_processes
        # shellcheck disable=SC2086
        set -- $found
        if [ "$signal" != 0 ]; then
            kill "-$signal" "$@"
            kill -CONT "-$leader" "$@"
        fi
        echo "$call found $#"
    done
}

# While process 1 waits for a child, it reaps orphans. If the child is killed, it takes over: nothing
# in the container can kill process 1.
(serve) || serve
