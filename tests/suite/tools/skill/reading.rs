//! Loading a skill, and reading its files.

use std::{fs, os::unix::fs::symlink};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::*;

const FOLDER: &str = ".agents/skills/a";

fn home_with(files: &[(&str, &str)]) -> TestHome {
    let home = TestHome::new();
    write_skill(&home, FOLDER);
    for (path, text) in files {
        home.write(&format!("{FOLDER}/{path}"), text);
    }
    home
}

#[tokio::test]
async fn loading_shows_the_instructions_and_only_the_names_of_the_files() {
    let home =
        home_with(&[("references/r.md", "MARK"), ("run.py", ""), (".git/HEAD", ""), ("b", "\0")]);
    let tool = tool(&home);

    let loaded = tool.call(json!({"name": "a"})).await.output;
    assert_has(&loaded, "`./.agents/skills/a`");
    assert_has(&loaded, ":\n- b\n- run.py\n- references/r.md\n\n---\nname: a");
    assert_has(&loaded, "Body of a.");
    assert_eq!(&*read(&tool, "./references/r.md").await.output, "MARK");
    assert_eq!(&*read(&tool, "references").await.output, "- references/r.md\n");
    assert_refused(&tool, "b", "binary").await;
    assert_refused(&tool, "gone.md", "has no `gone.md`").await;
    assert_has(&tool.call(json!({"name": "z"})).await.output, "There is no skill `z`");

    home.write(&format!("{FOLDER}/SKILL.md"), "Edited.");
    assert_has(&read(&tool, "").await.output, "Edited.");
}

#[tokio::test]
async fn a_long_file_comes_in_pages_that_lose_nothing() {
    let lines: String = (0..20_000).map(|number| format!("{number} é\n")).collect();
    let text = lines + &"é".repeat(100_000);
    let home = home_with(&[("long.md", &text)]);
    let tool = tool(&home);

    let (mut whole, mut offset) = (String::new(), 0);
    loop {
        let page =
            tool.call(json!({"name": "a", "path": "long.md", "offset": offset})).await.output;
        let Some((shown, note)) = page.rsplit_once("\n[More follows") else {
            whole += &page;
            break;
        };
        whole += shown;
        offset = note.rsplit(' ').next().unwrap().trim_end_matches(".]").parse::<usize>().unwrap();
    }
    assert!(offset > 0 && whole == text);
    let beyond = tool.call(json!({"name": "a", "path": "long.md", "offset": 1 << 30})).await;
    assert_has(&beyond.output, "The file ends at");
}

#[tokio::test]
async fn nothing_outside_the_folder_no_secret_and_no_special_file_is_read() {
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}", "MARK".repeat(16));
    let home = home_with(&[(".env", "MARK"), ("deploy", &key), ("notes.md", "Notes.")]);
    home.write("outside", "MARK");
    let (folder, outside) = (home.root().join(FOLDER), home.root().join("outside"));
    for (target, link) in
        [("../../../outside", "up"), ("../../..", "top"), (".env", "env"), ("notes.md", "same")]
    {
        symlink(target, folder.join(link)).unwrap();
    }
    symlink(&outside, folder.join("absolute")).unwrap();
    mknodat(CWD, folder.join("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let tool = tool(&home);

    for path in [
        "../../../outside",
        "..",
        outside.to_str().unwrap(),
        "up",
        "top",
        "top/outside",
        "absolute",
    ] {
        assert_refused(&tool, path, "outside the folder").await;
    }
    for path in [".env", "env", "deploy"] {
        assert_refused(&tool, path, "secrets").await;
    }
    assert_refused(&tool, "fifo", "no regular file").await;
    assert_eq!(&*read(&tool, "same").await.output, "Notes.");
}

#[tokio::test]
async fn a_link_that_is_put_in_later_is_not_followed() {
    for swapped in [".agents/skills/a/SKILL.md", ".agents/skills/a", ".agents"] {
        let home = home_with(&[]);
        home.write("other/.agents/skills/a/SKILL.md", "MARK");
        let tool = tool(&home);

        let path = home.root().join(swapped);
        fs::rename(&path, home.root().join("old")).unwrap();
        symlink(home.root().join("other").join(swapped), &path).unwrap();
        assert_refused(&tool, "", "was not read").await;

        // A real file or folder in its place, as an update leaves, is read.
        fs::remove_file(&path).unwrap();
        fs::rename(home.root().join("other").join(swapped), &path).unwrap();
        assert_has(&read(&tool, "").await.output, "MARK");
    }
}

#[test]
fn a_skill_md_that_is_a_link_out_or_a_pipe_is_left_out() {
    let home = home_with(&[]);
    for name in ["link", "pipe"] {
        fs::create_dir(home.root().join(".agents/skills").join(name)).unwrap();
    }
    symlink("../a/SKILL.md", home.root().join(".agents/skills/link/SKILL.md")).unwrap();
    let pipe = home.root().join(".agents/skills/pipe/SKILL.md");
    mknodat(CWD, pipe, FileType::Fifo, Mode::RWXU, 0).unwrap();

    let skills = found(&home);
    assert_eq!(names(&skills), ["a"]);
    assert_has(&problems(&skills), "outside the folder");
    assert_has(&problems(&skills), "no regular file");
}
