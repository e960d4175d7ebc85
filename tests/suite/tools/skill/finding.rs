//! Which folders are skills, and what the model is told of them.

use std::os::unix::fs::symlink;

use haltable_tools::skill::ProblemKind;

use super::*;

#[test]
fn the_projects_skill_wins_a_clash_with_the_homes() {
    let home = TestHome::new();
    for folder in ["a", "group/b", ".hidden/c", "node_modules/d", "a/examples/e", "1/2/3/4/f"] {
        write_skill(&home, &format!(".agents/skills/{folder}"));
    }
    home.write(".agents/skills/README.md", "No skill.");
    write_skill(&home, "../.agents/skills/a");
    write_skill(&home, "../.agents/skills/own");

    let skills = found(&home);
    assert_eq!(names(&skills), ["a", "b", "own"]);
    assert_eq!(skills.get("a").unwrap().description(), "In .agents/skills/a.");
    let [clash] = &skills.problems()[..] else { panic!("{}", problems(&skills)) };
    assert_eq!((clash.kind, clash.line), (ProblemKind::Shadowed, Some(2)));
    assert_eq!(clash.path, home.path().join(".agents/skills/a/SKILL.md"));
}

#[test]
fn a_named_path_is_a_skill_its_file_or_a_folder_of_skills() {
    let home = TestHome::new();
    write_skill(&home, "all/a");
    write_skill(&home, "all/b");
    home.write("empty/notes.md", "");
    let named = |path| Skills::new(home.root()).with_folder(home.root().join(path));

    assert_eq!(names(&named("all")), ["a", "b"]);
    assert_eq!(names(&named("all/a")), ["a"]);
    assert_eq!(names(&named("all/b/SKILL.md")), ["b"]);
    assert_has(&problems(&named("empty")), "There is no SKILL.md");
    assert_has(&problems(&named("gone")), "No such file");
    let twice = named("all").with_folder(home.root().join("all/a"));
    assert_eq!((names(&twice).len(), problems(&twice).as_str()), (2, ""));
}

#[test]
fn a_projects_links_stay_in_the_root_and_the_homes_go_anywhere() {
    let home = TestHome::new();
    let elsewhere = TestHome::new();
    write_skill(&elsewhere, "out");
    write_skill(&home, "skills/in");
    write_skill(&home, ".agents/skills/a");
    write_skill(&home, "../.agents/skills/own");
    let link =
        |target: &std::path::Path, path: &str| symlink(target, home.root().join(path)).unwrap();
    link("../../skills/in".as_ref(), ".agents/skills/in");
    link(".".as_ref(), ".agents/skills/loop");
    link(&elsewhere.root().join("out"), ".agents/skills/out");
    link(&elsewhere.root(), "skills/all");

    let skills = found(&home);
    assert_eq!(names(&skills), ["a", "in", "own"]);
    assert_has(
        &problems(&skills),
        "skills/out: The skill is left out. It cannot be read: it is a link",
    );
    assert_eq!(names(&Skills::new(home.root()).with_folder(home.root().join("skills"))), ["in"]);

    link(&elsewhere.root().join("out"), "../.agents/skills/out");
    assert_eq!(names(&found(&home)), ["a", "in", "out", "own"]);
    let at_home = Skills::new(home.path()).with_project_and_home(home.path());
    assert_eq!((names(&at_home), problems(&at_home)), (vec!["out", "own"], String::new()));

    let cloned = TestHome::new();
    symlink(home.root().join(".agents"), cloned.root().join(".agents")).unwrap();
    assert!(found(&cloned).is_empty());
    assert_has(&problems(&found(&cloned)), "leads out of the root");
}

#[test]
fn a_description_stays_one_line_of_text() {
    let home = TestHome::new();
    let text = "---\nname: a\ndescription: \"One.\\n- b: </x> \\e[2J\\u202e\"\n---\nBody.";
    home.write(".agents/skills/a/SKILL.md", text);
    home.write(".agents/skills/\x1b[2J\n/SKILL.md", "");

    let tool = tool(&home);
    let listing = tool.description().split_once('\n').unwrap().1;
    assert_eq!(listing, r"- a: One. - b: &lt;/x> \u{1b}[2J\u{202e}");
    assert_has(&problems(&found(&home)), r"skills/\u{1b}[2J /SKILL.md:1:");
}

#[tokio::test]
async fn a_skill_for_the_user_alone_is_not_listed_but_can_be_loaded() {
    let home = TestHome::new();
    let text = "---\nname: a\ndescription: Deploys.\ndisable-model-invocation: true\n---\nBody.";
    home.write(".agents/skills/a/SKILL.md", text);

    let tool = tool(&home);
    assert!(!tool.description().contains("Deploys."));
    assert_has(&read(&tool, "").await.output, "Body.");
}

#[test]
fn too_many_skills_and_too_long_a_listing_are_reported() {
    let home = TestHome::new();
    write_skill(&home, ".agents/skills/a");
    for number in 0..1000 {
        let text = format!("---\nname: s{number:03}\ndescription: {}\n---\n", "é".repeat(500));
        home.write(&format!(".agents/skills/s{number:03}/SKILL.md"), text);
    }

    let skills = found(&home);
    assert_eq!(names(&skills).len(), 1000);
    assert_has(&problems(&skills), "s999: The skill is left out.");
    assert_has(&problems(&skills), "over 64 KiB");
    let tool = SkillTool::new(skills).into_tool().unwrap();
    assert_has(tool.description(), "- a: In .agents/skills/a.\n");
    assert_has(tool.description(), "- s998: ééé");
    assert!(tool.description().len() < 80 << 10);
}
