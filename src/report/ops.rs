use std::collections::BTreeMap;

use super::text::{percent, scaled, table};
use crate::{Ledger, Pass};

const PASSES: [Pass; 5] =
    [Pass::Forward, Pass::BackpropInput, Pass::BackpropFilter, Pass::ArgmaxGrad, Pass::Backward];

/// Two tables: each op's FLOPs by pass, and each kernel's measured time. Fused ops share a row of
/// the second, because their time cannot be told apart.
pub fn op_table(ledger: &Ledger) -> String {
    format!("{}\n\n{}", flops_by_op(ledger), time_by_kernel(ledger))
}

fn flops_by_op(ledger: &Ledger) -> String {
    let mut ops: Vec<_> =
        ledger.members().filter(|member| member.flops > 0).map(|member| Some(member.op)).collect();
    let flops = |op: Option<&str>, pass: Option<Pass>| -> u64 {
        let members = ledger.members().filter(|member| {
            op.is_none_or(|op| op == member.op) && pass.is_none_or(|pass| pass == member.pass)
        });
        members.map(|member| member.flops).sum()
    };
    ops.sort_by_cached_key(|&op| (std::cmp::Reverse(flops(op, None)), op));
    ops.dedup();
    let rows = ops.into_iter().chain([None]).map(|op| {
        let cells =
            PASSES.map(Some).into_iter().chain([None]).map(move |pass| match flops(op, pass) {
                0 => "-".to_owned(),
                flops => scaled(flops as f64),
            });
        [op.unwrap_or("all").to_owned()].into_iter().chain(cells)
    });
    table(["FLOPs"].into_iter().chain(PASSES.map(Pass::name)).chain(["all"]), 1, rows)
}

fn time_by_kernel(ledger: &Ledger) -> String {
    let mut kernels = BTreeMap::<String, [f64; 3]>::new();
    for launch in ledger.launches() {
        let figures = [launch.seconds, launch.cost().flops as f64, launch.bytes as f64];
        let totals = kernels.entry(launch.name()).or_default();
        totals.iter_mut().zip(figures).for_each(|(total, figure)| *total += figure);
    }
    let mut kernels: Vec<_> = kernels.into_iter().collect();
    kernels.sort_by(|a, b| b.1[0].total_cmp(&a.1[0]));
    let all_seconds = ledger.seconds();
    let rows = kernels.into_iter().filter(|(_, [seconds, ..])| *seconds > 0.0).map(
        |(name, [seconds, flops, bytes])| {
            let [gflops, gigabytes] =
                [flops, bytes].map(|amount| format!("{:.1}", amount / seconds / 1e9));
            [name, format!("{seconds:.3}"), percent(seconds / all_seconds), gflops, gigabytes]
        },
    );
    table(["kernel", "seconds", "share", "GFLOP/s", "GB/s"], 1, rows)
}
