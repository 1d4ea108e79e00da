//! A model as source that is both C and C++, for TFLite Micro.

use super::schema::{Code, Type};
use super::subgraph::{Operator, Subgraph, Value};
use crate::error::{Result, ensure};

const FLOAT_ONLY: [&str; 3] = ["Exp", "Log", "Sqrt"];
const BYTES_IN_LINE: usize = 20;

/// Its names start with `stem`, made into an identifier.
pub fn source(subgraph: &Subgraph, model: &[u8], classes: &[String], stem: &str) -> Result<String> {
    for Operator { code, output, .. } in &subgraph.operators {
        let Value { name, kind, .. } = &subgraph.values[*output];
        let is_lacking =
            *code == Code::GELU || (*kind == Type::Int8 && FLOAT_ONLY.contains(&code.name));
        let kind = if *kind == Type::Int8 { "int8" } else { "float" };
        ensure!(!is_lacking, "TFLite Micro has no {kind} {}, which {name} needs", code.name);
    }
    let mut name = stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_lowercase();
    if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name.insert_str(0, "model_");
    }
    let (capitals, codes, arena) = (name.to_uppercase(), subgraph.codes(), subgraph.arena_bytes());
    let adding: String =
        codes.keys().map(|code| format!("    (resolver).Add{}(); \\\n", code.name)).collect();
    let labels: String =
        classes.iter().map(|class| format!("    \"{}\",\n", escaped(class))).collect();
    let numbers = Vec::from_iter((0..=u8::MAX).map(|byte| format!("{byte},")));
    let mut text = format!(
        "/* Written by mobigrad for TFLite Micro. Include it in one source file. */\n\
         #include <stdalign.h>\n\n\
         #define {capitals}_ARENA_BYTES {arena}\n\
         #define {capitals}_OP_COUNT {}\n\
         #define {capitals}_ADD_OPS(resolver) do {{ \\\n{adding}}} while (0)\n\n\
         #define {capitals}_CLASS_COUNT {}\n\
         static const char *const {name}_labels[] = {{\n{labels}    0\n}};\n\n\
         alignas(16) static const unsigned char {name}_data[{}] = {{\n",
        codes.len(),
        classes.len(),
        model.len(),
    );
    for line in model.chunks(BYTES_IN_LINE) {
        text.extend(line.iter().map(|&byte| &*numbers[usize::from(byte)]).chain(["\n"]));
    }
    Ok(text + "};\n")
}

/// The inside of a string literal. Unlike a hexadecimal escape, an octal one ends by itself.
fn escaped(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b" _-.,()'".contains(&byte);
    text.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("\\{byte:03o}") })
        .collect()
}
