# shellcheck shell=sh
# The reaper runs one command, and outlives every process that the command starts.
#
# It is a child subreaper, so orphans become its children rather than init's. It starts two children
# itself: the watcher, which keeps the time and sends the signals, and a subshell for the command.
#
# Descriptor 3 is a socket to the host, which sends these requests:
#   schedule TERM KILL   If no other request follows, as when the host is frozen, send SIGTERM after
#                        TERM seconds and SIGKILL after KILL more. Either may be "-", for never.
#   end                  Kill every descendant, and exit. The host's death has the same effect,
#                        because it closes the socket.
# The reaper sends these reports:
#   started PID          The command's process exists. PID is the watcher's.
#   expired SIGNAL       The watcher is about to send a scheduled signal.
#   exited CODE          The command has exited.
#
# If HALTABLE_END_NOTE names a file, the reaper appends "started" to it, and "ended" once the tree has
# ended. After the host's death, the file's time tells the command's changes from later ones.
#
# The script and the command are passed in the environment, where no `pkill -f` matches them.

trap '' HUP INT QUIT PIPE ALRM TERM USR1 USR2 TSTP
eval "set -- $HALTABLE_COMMAND"
haltable_note=${HALTABLE_END_NOTE:-/dev/null}
unset HALTABLE_REAPER HALTABLE_COMMAND HALTABLE_END_NOTE
# The command's streams are kept as descriptors 4 to 6, so that the shell itself never uses them.
exec 4<&0 5>&1 6>&2 </dev/null >/dev/null 2>&1
echo started >>"$haltable_note"

# The watcher. The host relies on its being the first child.
(
    PATH=/usr/bin:/bin:$PATH
    read -r self _ </proc/self/stat
    # shellcheck disable=SC3045 # This tests whether the shell has `read -t`.
    if read -r -t 0.5 _ </proc/self/stat; then timer=builtin; else timer=process; fi

    # Reads a line into $request. Fails at the end of the input, or after $1 seconds.
    read_request() {
        # shellcheck disable=SC3045
        case $1,$timer in
        -,*) read -r request <&3 ;;
        *,builtin) read -r -t "$1" request <&3 ;;
        *)
            # dash has no `read -t`, but the exit of a `sleep` child interrupts its `read`. The
            # leading 0 keeps a command's `pkill -f "sleep 6"` from matching that child.
            interrupted='' request=''
            trap 'interrupted=1' CHLD
            command eval 'sleep "0$1" 3<&- &' || { read -r request <&3; return; }
            [ "$interrupted" ] || read -r request <&3
            trap - CHLD
            kill -KILL $!
            wait $!
            case $request,$interrupted,$? in
            # The time has run out.
            ,*,0) return 1 ;;
            # Someone else has killed the `sleep`. The empty request makes the caller start another.
            ,1,137) ;;
            # The `sleep` does not work, or the input has ended.
            ,*) read -r request <&3 ;;
            esac
            ;;
        esac
    }

    # Sends SIGTERM to every descendant, parents first, and wakes those that are stopped.
    terminate_tree() {
        # Without lists of children, only the process group can be signalled.
        [ -r "/proc/$$/task/$$/children" ] || { kill -TERM 0; return; }
        tree='' generation=$$
        while [ "$generation" ]; do
            parents=$generation generation=''
            for parent in $parents; do
                for list in "/proc/$parent/task/"*/children; do
                    children=''
                    read -r children <"$list"
                    for child in $children; do
                        [ "$child" = "$self" ] || generation="$generation $child"
                    done
                done
            done
            tree=$tree$generation
        done
        # shellcheck disable=SC2086
        { kill -TERM $tree; kill -CONT $tree; }
    }

    # Kills the reaper's children until only the watcher is left. Their orphans become the next
    # round's children. This needs only built-ins, unless a process refuses to die.
    kill_tree() {
        [ -r "/proc/$$/task/$$/children" ] || kill -KILL 0
        round=0
        while [ -r "/proc/$$/task/$$/children" ]; do
            read -r children <"/proc/$$/task/$$/children"
            [ "$children" = "$self" ] && return 0
            for child in $children; do
                [ "$child" = "$self" ] || kill -KILL "$child"
            done
            # Only the reaper can collect the dead, and Ctrl-Z in the host may have stopped it.
            kill -CONT $$
            round=$((round + 1))
            [ "$round" -lt 500 ] || sleep 0.01 || sleep 1
        done
        return 1
    }

    term_in=- kill_in=-
    while :; do
        signal=TERM seconds=$term_in
        [ "$term_in" != - ] || signal=KILL seconds=$kill_in
        if read_request "$seconds"; then
            # shellcheck disable=SC2086
            set -- $request
            case $1 in
            schedule) term_in=$2 kill_in=$3 ;;
            end) break ;;
            esac
        # The time has run out, or the host is gone. A report can be written only in the first case.
        elif [ "$seconds" = - ] || ! echo "expired $signal" >&3; then
            break
        elif [ "$signal" = TERM ]; then
            term_in=-
            terminate_tree
        else
            kill_in=-
            kill_tree
        fi
    done
    # A reaper that stayed stopped would never exit.
    kill -CONT $$
    kill_tree || exit
    echo ended >>"$haltable_note"
    exit 0
) 4<&- 5>&- 6>&- &

# The command runs in the foreground, because `&` would make it ignore SIGINT for good. The outer
# subshell exists only so that a `kill -9 $PPID` hits it instead of the reaper.
(
    (
        trap - HUP INT QUIT PIPE ALRM TERM USR1 USR2 TSTP
        # If this fails, the host is gone and the watcher may have finished, so nothing must start.
        echo "started $!" >&3 || exit
        exec "$@" <&4 >&5 2>&6 3>&- 4<&- 5>&- 6>&-
    )
    exit $?
)
echo "exited $?" >&3
exec 4<&- 5>&- 6>&-
wait $!
