use crate::harness::{Program, folder};
use amlink_launch::Outcome;
use std::fs;

/// Each block of C is a whole program. The block after it has the command that runs it, and what that prints.
#[test]
fn the_programs_in_the_docs_print_what_the_docs_show() {
    let pages = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let text: String = pages.map(|path| fs::read_to_string(path).unwrap()).collect();
    let blocks = Vec::from_iter(text.split("```c\n").skip(1));
    assert!(blocks.len() >= 4);
    for block in blocks {
        let (code, rest) = block.split_once("```\n\n```console\n").unwrap();
        let (command, shown) = rest.split("```").next().unwrap().split_once('\n').unwrap();
        let ranks = command.split(' ').skip_while(|&word| word != "-n").nth(1).unwrap().parse().unwrap();
        let program = Program::of_text(folder("docs"), code, ranks);
        assert_eq!(program.launch("auto", &[]), (Outcome::Succeeded, shown.into()), "{command}");
    }
}
