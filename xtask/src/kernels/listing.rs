//! Finding the hot loops in a disassembly.

use anyhow::{Context, Result};
use xtask::{command, read};

/// What the mnemonic of a multiplying instruction starts with.
const MULTIPLIES: [&str; 12] = [
    "fmla",
    "sdot",
    "smlal",
    "smmla",
    "bfmmla",
    "vfmadd",
    "vpdpbusd",
    "vdpbf16ps",
    "vpmaddwd",
    "pmaddwd",
    "mulps",
    "smull",
];

/// An innermost loop that multiplies.
pub struct Loop {
    pub function: String,
    /// The multiplying instruction.
    pub multiply: String,
    /// The instructions, with the branch that closes the loop.
    pub code: Vec<String>,
}

impl Loop {
    pub fn is_gemm(&self) -> bool {
        self.function.contains("product::gemm")
    }

    pub fn multiplies(&self) -> impl Iterator<Item = &String> {
        self.code.iter().filter(|line| multiply(line).is_some())
    }

    /// A call, or a vector that goes to or comes from the stack. A matrix product may not use the stack at all.
    pub fn fault(&self) -> Option<&str> {
        let faulty = |line: &&String| {
            let mut words = line.split([' ', ',', '[', ']', '(', ')', '%', '{']);
            let call = words.next().is_some_and(|mnemonic| ["bl", "blr", "callq"].contains(&mnemonic));
            let stack = words.clone().any(|word| word == "sp" || word == "rsp");
            let vector = words.any(|word| word.contains("mm") || word.starts_with('q'));
            call || (stack && (vector || self.is_gemm()))
        };
        self.code.iter().find(faulty).map(String::as_str)
    }
}

fn multiply(line: &str) -> Option<String> {
    let name = MULTIPLIES.into_iter().find(|name| line.trim_start_matches("{vex} ").starts_with(name))?;
    Some(match name {
        "fmla" if line.contains(".8h") => "fmla.8h".into(),
        "fmla" => "fmla.4s".into(),
        _ => name.into(),
    })
}

/// An LLVM program, which Debian installs with its version in the name.
pub fn llvm(program: &str) -> String {
    format!("llvm-{program}{}", std::env::var("LLVM_SUFFIX").unwrap_or("-19".into()))
}

pub fn hot_loops(library: &str) -> Result<Vec<Loop>> {
    let listing = read(command(llvm("objdump"), "--disassemble --demangle --no-show-raw-insn").arg(library))
        .context("this needs LLVM 19 (sudo apt-get install llvm-19), or LLVM_SUFFIX set for another")?;
    let mut loops = Vec::new();
    for function in listing.split("\n\n") {
        let Some((name, body)) = function.split_once(">:\n") else { continue };
        if name.contains("product::gemm") || name.contains("product::depthwise") {
            loops.extend(innermost(body).into_iter().filter_map(|code| {
                let multiply = code.iter().find_map(|line| multiply(line))?;
                Some(Loop { function: name.split_once('<')?.1.into(), multiply, code })
            }));
        }
    }
    Ok(loops)
}

/// The runs of instructions that end in a conditional branch to their start, and have no other branch.
fn innermost(body: &str) -> Vec<Vec<String>> {
    let instruction = |line: &str| {
        let (address, text) = line.split_once(':')?;
        let text = text.split(['<']).next()?.split("//").next()?.split(" # ").next()?;
        Some((
            u64::from_str_radix(address.trim(), 16).ok()?,
            text.split_whitespace().collect::<Vec<_>>().join(" "),
        ))
    };
    let code: Vec<_> = body.lines().filter_map(instruction).collect();
    let branches =
        |text: &str| ["j", "b.", "b ", "cb", "tb", "ret"].iter().any(|start| text.starts_with(start));
    let mut loops = Vec::new();
    for (end, (_, text)) in code.iter().enumerate().filter(|(_, (_, text))| branches(text)) {
        let target = text.rsplit_once("0x").and_then(|(_, target)| u64::from_str_radix(target, 16).ok());
        let straight = code[..end].iter().rev().take_while(|(_, text)| !branches(text));
        if let Some(back) = straight.map(|(address, _)| Some(*address)).position(|address| address == target)
        {
            loops.push(code[end - back - 1..=end].iter().map(|(_, text)| text.clone()).collect());
        }
    }
    loops
}
