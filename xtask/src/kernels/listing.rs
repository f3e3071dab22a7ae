//! Finding the products' hot loops in the output of `llvm-objdump`, for aarch64 and for x86-64.

use anyhow::Result;
use xtask::{command, read};

use crate::needs::llvm;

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

/// What the mnemonic of a jump, a branch or a return starts with.
const BRANCHES: [&str; 6] = ["j", "b.", "b ", "cb", "tb", "ret"];
const CALLS: [&str; 3] = ["bl", "blr", "callq"];

/// The modules of `inferrite-kernels` whose loops are checked.
const GEMM_MODULE: &str = "product::gemm";
const DEPTHWISE_MODULE: &str = "product::depthwise";
const BLOCKS_MODULE: &str = "product::blocks";

/// An innermost loop that multiplies.
pub struct HotLoop {
    pub function: String,
    /// The instructions, with the branch that closes the loop.
    pub code: Vec<String>,
}

impl HotLoop {
    pub fn is_gemm(&self) -> bool {
        self.function.contains(GEMM_MODULE)
    }

    /// The first instruction that calls a function, or moves a vector to or from the stack. In a GEMM loop, any
    /// use of the stack counts. With 16 registers, a tile for weights in blocks keeps its float totals there by design.
    pub fn call_or_spill(&self) -> Option<&str> {
        let may_spill =
            self.function.contains(BLOCKS_MODULE) && self.code.iter().any(|line| line.contains("ymm"));
        let is_faulty = |line: &&String| {
            let mut words = line.split([' ', ',', '[', ']', '(', ')', '%', '{']);
            let is_call = words.next().is_some_and(|mnemonic| CALLS.contains(&mnemonic));
            let uses_stack = words.clone().any(|word| word == "sp" || word == "rsp");
            // x86 calls its vector registers `xmm`, `ymm` and `zmm`, and Arm `q`.
            let uses_vector = words.any(|word| word.contains("mm") || word.starts_with('q'));
            is_call || (!may_spill && uses_stack && (uses_vector || self.is_gemm()))
        };
        self.code.iter().find(is_faulty).map(String::as_str)
    }
}

fn multiplies(line: &str) -> bool {
    MULTIPLIES.iter().any(|name| line.trim_start_matches("{vex} ").starts_with(name))
}

pub fn hot_loops(library: &str) -> Result<Vec<HotLoop>> {
    let listing = read(command(llvm("objdump"), "--disassemble --demangle --no-show-raw-insn").arg(library))?;
    let mut loops = Vec::new();
    // Each function is a paragraph that starts with `ADDRESS <NAME>:`.
    for paragraph in listing.split("\n\n") {
        let Some((heading, body)) = paragraph.split_once(">:\n") else { continue };
        let Some((_, function)) = heading.split_once('<') else { continue };
        if ![GEMM_MODULE, DEPTHWISE_MODULE, BLOCKS_MODULE].iter().any(|module| function.contains(module)) {
            continue;
        }
        for code in straight_loops(body) {
            if code.iter().any(|line| multiplies(line)) {
                loops.push(HotLoop { function: function.into(), code });
            }
        }
    }
    Ok(loops)
}

/// One instruction of a listing.
struct AssemblyLine {
    address: u64,
    /// Without comments, and with single spaces.
    text: String,
}

impl AssemblyLine {
    /// Reads a line such as `1c: b.ne 0x8 <kernel+0x8>`.
    fn parse(line: &str) -> Option<Self> {
        let (address, text) = line.split_once(':')?;
        let text = text.split('<').next()?.split("//").next()?.split(" # ").next()?;
        Some(Self {
            address: u64::from_str_radix(address.trim(), 16).ok()?,
            text: text.split_whitespace().collect::<Vec<_>>().join(" "),
        })
    }

    fn is_branch(&self) -> bool {
        BRANCHES.iter().any(|start| self.text.starts_with(start))
    }

    fn branch_target(&self) -> Option<u64> {
        let (_, target) = self.text.rsplit_once("0x").filter(|_| self.is_branch())?;
        u64::from_str_radix(target, 16).ok()
    }
}

/// The runs of instructions that end in a branch to their start, and have no other branch.
fn straight_loops(body: &str) -> Vec<Vec<String>> {
    let lines: Vec<_> = body.lines().filter_map(AssemblyLine::parse).collect();
    let mut loops = Vec::new();
    for run in lines.split_inclusive(AssemblyLine::is_branch) {
        let Some((branch, before)) = run.split_last() else { continue };
        let target = branch.branch_target();
        if let Some(start) = before.iter().position(|line| Some(line.address) == target) {
            loops.push(run[start..].iter().map(|line| line.text.clone()).collect());
        }
    }
    loops
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spill_is_found_in_the_innermost_loop() {
        let body = "
             0: mov x8, #0x10   // =16
             4: ldr q0, [sp, #0x20]
             8: fmla v1.4s, v0.4s, v2.s[0]
             c: b.ne 0x4 <kernel+0x4>
            10: cbnz x9, 0x0 <kernel>
            14: ret";
        let [code] = &straight_loops(body)[..] else { panic!("only the inner loop is straight") };
        assert_eq!(code, &["ldr q0, [sp, #0x20]", "fmla v1.4s, v0.4s, v2.s[0]", "b.ne 0x4"]);
        assert!(!multiplies(&code[0]) && multiplies(&code[1]));
        let hot = HotLoop { function: DEPTHWISE_MODULE.into(), code: code.clone() };
        assert_eq!(hot.call_or_spill(), Some("ldr q0, [sp, #0x20]"));
    }
}
