//! The refusals that depend on a script's data, or on values that its commands do not spell out.

use super::Shell;
use crate::support::assert_has;

const FILES: &str = r"printf 'b\na\nc\n' > f; cp f copy; echo é > utf8; printf 'caf\xe9\n' > latin1
    echo 'a|ab' > bars; echo '+(a)' > plus; seq 2500 > long; mkdir -p d/sub; ln -s d/sub link";

/// Asserts that each script is refused with a message that has `remedy`, and leaves `f` as it was.
async fn assert_refused(remedy: &str, scripts: &[&str]) {
    let mut mismatches = Vec::new();
    for script in scripts {
        let shell = Shell::new();
        shell.output_of(FILES).await;
        let output = shell.run(script).await.output;
        if !output.contains(remedy) || !output.contains("[The script was stopped.]") {
            mismatches.push(format!("{script}\n  gave {output:.300}"));
        } else {
            shell.output_of("cmp ~/f ~/copy").await;
        }
    }
    assert!(mismatches.is_empty(), "\n{}", mismatches.join("\n"));
}

#[tokio::test]
async fn a_hidden_second_reader_of_stdin_is_refused() {
    let scripts = [
        "c=cat; while read -r l; do $c; done < f",
        "c=$(echo sort); { $c; $c; } < f",
        "for c in 'head -1' sort; do $c; done < f",
        "up() { tr a A; }; for c in up up; do $c; done < f",
        "x=-; while read -r l; do cat \"$x\"; done < f",
        "g() { sort \"$@\"; }; { g; g; } < f",
        "c=$(echo cat); while read -r l; do eval \"$c\"; done < f",
        "echo cat > s; while read -r l; do bash s; done < f",
        "echo 'read -r x' > s; chmod +x s; { ./s; cat; } < f",
        "echo 'head -1; cat' > s; chmod +x s; PATH=$PWD:$PATH; s < f",
        "printf '#!/bin/bash\\nhead -1; cat' > s.sh; chmod +x s.sh; for s in ./*.sh; do $s < f; done",
    ];
    assert_refused("has already read", &scripts).await;
}

#[tokio::test]
async fn a_hidden_use_of_a_redirections_file_is_refused() {
    let scripts = [
        "a=f; b=f; sort $a > $b",
        "a=$(echo f); sort \"$a\" > f",
        "a=$(echo f); b=./$a; sed s/a/b/ < $a > $b",
        "g() { sort \"$1\" > \"$2\"; }; g f ./f",
        "for x in f*; do cat $x; done > f",
        "a=$(echo f); while read -r l; do echo x$l; done < $a > f",
        "g() { sort f; }; g > f",
        "g() { sort \"$1\"; }; g $(echo f) >> f",
        "o=$(mktemp); g() { echo a; echo b >> \"$o\"; }; g > \"$o\"",
        "a=f; { echo a; echo b >> $a; } >> f",
    ];
    assert_refused("to another file", &scripts).await;
}

#[tokio::test]
async fn a_hidden_descriptor_is_refused() {
    let scripts = [
        "exec 3>&1; fd=3; x=$(echo a >&$fd)",
        "exec {fd}>&1; echo a >&$fd | cat; { echo a >&$fd; } > o",
        "exec 3>&1; g() { echo a >&3; }; x=$(g)",
        "exec 3>&1; g() { echo a >&3; }; g > o",
    ];
    assert_refused("Write to a file", &scripts).await;
    assert_refused("Use `>&2`", &["to=/dev/stderr; g() { echo a > $to; }; g 2> o"]).await;
}

#[tokio::test]
async fn a_pattern_whose_first_match_may_not_be_its_longest_is_refused() {
    let scripts = [
        r"sed -E 's/[0-9]+|[0-9]+\.[0-9]+/N/' f",
        r"sed -i 's,x\(a\|ab\)c*,X,' f",
        "sed -E 's/A|ab/X/I' f",
        "sed -E '/a|ab/s//X/' f",
        "sed -E 's/a?(ab)?/X/' f",
        "echo 's/a|ab/X/' > s; sed -E -f s f",
        "[[ ab =~ a|ab ]]; echo $BASH_REMATCH",
        "re='(a|ab)'; [[ ab =~ $re ]]; echo ${BASH_REMATCH[1]}",
        "m() { [[ $1 =~ $2 ]]; }; m ab 'a|ab'; echo $BASH_REMATCH",
        "read -r re < bars; [[ ab =~ $re ]]; echo $BASH_REMATCH",
    ];
    assert_refused("use awk or `grep -o`", &scripts).await;
}

#[tokio::test]
async fn a_pattern_on_which_the_shell_may_give_up_is_refused() {
    let scripts = [
        "shopt -s extglob; p='+(a)'; x=aa; echo ${x//$p/y}",
        "shopt -s extglob; read -r p < plus; x=aa; echo ${x//$p/y}",
        "g() { echo ${1%%[0-9]*}; }; g \"$(seq 2500)\"",
        "g() { local x; x=$(< long); y=${x%%[0-9]*}; }; g",
        "p='[0-9]*'; x=$(cat long); y=${x%%$p}",
        "(x=$(cat long); y=${x%%[0-9]*})",
        "echo 'y=${1%%[0-9]*}' > s; chmod +x s; ./s \"$(cat long)\"",
        "tr '\\n' , < long > line; g() { local x; read -r x; y=${x%%[0-9]*}; }; g < line",
    ];
    assert_refused("se sed", &scripts).await;
}

#[tokio::test]
async fn work_on_characters_in_the_c_locale_is_refused() {
    let scripts = [
        "LC_ALL=C; x=é; echo ${x:0:1}",
        "n=LC_ALL; export $n=C; x=é; echo ${y:-${x:0:1}}",
        "export LC_ALL=C; read -r x < utf8; echo ${x#?}",
        "g() { local LC_ALL=C; [[ $1 == ? ]]; }; g $(cat utf8)",
        "LC_ALL=C; case $(printf '\\xc3\\xa9') in ?) echo one;; esac",
        "LC_ALL=C; [[ é =~ ^.$ ]]",
        "LC_ALL=C bash -c 'x=é; echo ${x^^}'",
        "touch é; LC_ALL=C; echo ?",
        "LC_ALL=C grep -ob . utf8",
    ];
    assert_refused("`cut -b` for bytes", &scripts).await;
}

#[tokio::test]
async fn commands_that_would_misread_their_surroundings_are_refused() {
    let zones = ["TZ=Asia/Tokyo find f -printf '%TH'", "export $(echo TZ=UTC0); find f -printf %t"];
    assert_refused("Unset TZ", &zones).await;
    let greps = [
        "grep -ao 'caf.' latin1",
        "o=-ao; cat latin1 | grep $o 'caf.'",
        "export $(printf LC_%s=C ALL); grep '^..$' utf8",
    ];
    assert_refused("LC_ALL=C grep", &greps).await;
    assert_refused("Use sed", &[r"expr ab : 'a\|ab'", "expr match 12 '[0-9]*'"]).await;
}

#[tokio::test]
async fn the_parent_of_a_link_is_refused() {
    let scripts = [
        "cat link/../f",
        "rm $PWD/link/../f",
        "echo x > link/../f",
        "d=link; [[ -e $d/../f ]]",
        "echo link/../*",
        "readlink -f link/..",
        "cd link; mkdir new; cd new; ls ../..",
        "cd link; ls ..",
        "cd link; echo x > ../f",
    ];
    assert_refused("cd -P", &scripts).await;

    let shell = Shell::new();
    shell.output_of(&format!("{FILES}; cd link")).await;
    assert_has(&shell.run("ls ..").await.output, "cd -P");
    assert_eq!(shell.output_of("cd -P .; ls ..").await, "sub\n");
}
