use super::tflite::Code;
use crate::Var;
use crate::error::Result;
use crate::graph::Plain;

/// An op as it runs on a tape, and as it is in each format.
pub struct Forms {
    pub run: fn(Var) -> Result<Var>,
    pub onnx: &'static str,
    pub tflite: Code,
}

pub fn forms(op: Plain) -> Forms {
    let (run, onnx, tflite): (fn(Var) -> _, _, _) = match op {
        Plain::Abs => (Var::abs, "Abs", Code::plain("Abs", 101)),
        Plain::Exp => (Var::exp, "Exp", Code::plain("Exp", 47)),
        Plain::Log => (Var::log, "Log", Code::plain("Log", 73)),
        Plain::Sqrt => (Var::sqrt, "Sqrt", Code::plain("Sqrt", 75)),
        Plain::Tanh => (Var::tanh, "Tanh", Code::plain("Tanh", 28)),
    };
    Forms { run, onnx, tflite }
}
