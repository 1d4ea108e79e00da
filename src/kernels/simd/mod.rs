//! The choice of instruction set. Kernels are written once, over [`Vector`].

mod floats;
#[cfg(target_arch = "aarch64")]
mod neon;
mod number;
mod rows;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

pub(crate) use floats::Floats;
pub(crate) use number::{Bf16, Number};
pub(crate) use rows::{map_rows, update_rows, visit_rows};
use rten_simd::isa;
pub(crate) use vector::{Lanes, Vector};

use super::Precision;
use crate::error::{Error, Result, invalid};

/// Floats in the widest vector of any path, and in a cache line.
pub(crate) const LINE: usize = 16;

/// A vector path that this CPU can run.
#[derive(Clone, Copy)]
pub struct Simd {
    pub(crate) path: Path,
    operands: Precision,
}

#[derive(Clone, Copy)]
pub(crate) enum Path {
    Scalar(isa::GenericIsa),
    #[cfg(target_arch = "x86_64")]
    Avx2(isa::Avx2Isa),
    #[cfg(target_arch = "x86_64")]
    Avx512(isa::Avx512Isa),
    #[cfg(target_arch = "aarch64")]
    Neon(isa::ArmNeonIsa),
}

/// Evaluates `$body`, compiled for the path `$simd`, with `$v` bound to that path's [`Vector`].
///
/// Whatever the body calls must be `#[inline(always)]`, or go through [`Vector::enter`], to be
/// compiled for the path too.
macro_rules! vectorized {
    ($simd:expr, |$v:ident| $body:expr) => {{
        use $crate::kernels::simd::Path;
        match $simd.path {
            Path::Scalar($v) => $crate::kernels::simd::Vector::enter(
                $v,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Path::Avx2($v) => $crate::kernels::simd::Vector::enter(
                $v,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Path::Avx512($v) => $crate::kernels::simd::Vector::enter(
                $v,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            Path::Neon($v) => $crate::kernels::simd::Vector::enter(
                $v,
                #[inline(always)]
                || $body,
            ),
        }
    }};
}

/// Calls [`Vector::enter`] on `$body`, which takes copies of the variables that it uses.
macro_rules! outlined {
    ($v:expr, $body:expr) => {
        $v.enter(
            #[inline(always)]
            move || $body,
        )
    };
}

/// Runs `$body` for each vector of a range of channels. Whole vectors get a copy without masks.
macro_rules! each_vector {
    ($v:expr, $channels:expr, |$channel:ident, $lanes:ident| $body:expr) => {{
        let std::ops::Range { start: mut $channel, end } = $channels;
        while $channel + $v.width() <= end {
            let $lanes = $v.lanes($v.width());
            $body;
            $channel += $v.width();
        }
        if $channel < end {
            let $lanes = $v.lanes(end - $channel);
            $body;
        }
    }};
}

/// Runs `$body` `$count` times, four to a turn of the loop. A [`Vector::pin`] in the body keeps the
/// compiler from unrolling it further.
macro_rules! times {
    ($count:expr, $body:expr) => {{
        let count: usize = $count;
        for _ in 0..count / 4 {
            $body;
            $body;
            $body;
            $body;
        }
        for _ in 0..count % 4 {
            $body
        }
    }};
}

pub(crate) use {each_vector, outlined, times, vectorized};

/// `index`, as a value that the compiler knows nothing of. It then forms a loop's addresses from this
/// one, where it would keep each in a register of its own, of which x86 has too few.
#[inline(always)]
pub(crate) fn opaque(index: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    let index = x86::opaque(index);
    index
}

impl Simd {
    /// Every path that this CPU has, slowest first.
    pub fn available() -> Vec<Self> {
        let paths = [
            Some(Path::Scalar(isa::GenericIsa::new())),
            #[cfg(target_arch = "x86_64")]
            isa::Avx2Isa::new().map(Path::Avx2),
            #[cfg(target_arch = "x86_64")]
            isa::Avx512Isa::new().map(Path::Avx512),
            #[cfg(target_arch = "aarch64")]
            isa::ArmNeonIsa::new().map(Path::Neon),
        ];
        paths.into_iter().flatten().map(|path| Self { path, operands: Precision::F32 }).collect()
    }

    /// The path that `MOBIGRAD_SIMD` names, or else the fastest.
    pub fn detect() -> Result<Self> {
        static DETECTED: LazyLock<Result<Simd>> =
            LazyLock::new(|| match std::env::var_os("MOBIGRAD_SIMD") {
                Some(name) if !name.is_empty() => {
                    Simd::from_str(&name.to_string_lossy()).map_err(|e| e.within("MOBIGRAD_SIMD"))
                }
                _ => Ok(Simd::available().pop().expect("the scalar path is always there")),
            });
        DETECTED.clone()
    }

    /// `scalar`, `avx2`, `avx512` or `neon`.
    pub fn name(self) -> &'static str {
        match self.path {
            Path::Scalar(_) => "scalar",
            #[cfg(target_arch = "x86_64")]
            Path::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Path::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Path::Neon(_) => "neon",
        }
    }

    /// The same path with matrix products on `operands`, if that is the faster way on this CPU.
    pub(crate) fn multiplying(self, operands: Precision) -> Self {
        let has_fast_dot = match self.path {
            #[cfg(target_arch = "x86_64")]
            Path::Avx512(_) => x86::has_fast_dot(),
            _ => false,
        };
        Self { operands: if has_fast_dot { operands } else { Precision::F32 }, ..self }
    }

    /// What matrix products multiply. Bf16 is proof that the CPU has [`Vector::dot`].
    pub(crate) fn operands(self) -> Precision {
        self.operands
    }

    /// Floats in a vector, and the number of vector registers.
    pub(crate) fn register_file(self) -> (usize, usize) {
        fn of<V: Vector>(_: V) -> (usize, usize) {
            (V::LANES, V::REGISTERS)
        }
        vectorized!(self, |v| of(v))
    }
}

impl FromStr for Simd {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let paths = Self::available();
        let named = paths.iter().find(|path| path.name().eq_ignore_ascii_case(name.trim()));
        named.copied().ok_or_else(|| invalid!("this CPU has no path {name:?}, only {paths:?}"))
    }
}

impl fmt::Debug for Simd {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl PartialEq for Simd {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), self.operands) == (other.name(), other.operands)
    }
}
