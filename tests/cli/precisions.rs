use crate::workspace::{SMALL_RUN, Workspace, json_lines};

#[test]
fn a_resumed_run_keeps_its_precision() {
    let workspace = Workspace::new();
    let models = [["f32", "bf16"], ["bf16", "f32"]].map(|[own, other]| {
        let train = format!("{SMALL_RUN} --out {own} --resume --epochs");
        workspace.succeed(&format!("{train} 2 --precision {own}"));
        for more in ["3", "4 --precision auto"] {
            let text = workspace.run(&format!("{train} {more}"), 0).concat();
            assert!(text.contains(&format!("{own}, FMA peak")), "{text}");
        }
        let refusal = workspace.fail(&format!("{train} 5 --precision {other}"));
        assert!(refusal.contains("precision: was"), "{refusal}");
        workspace.read(&format!("{own}/model.safetensors"))
    });
    assert!(models[0] != models[1]);
}

#[test]
fn predict_and_eval_are_in_f32_unless_asked_and_in_bf16_nearly_the_same() {
    let workspace = Workspace::trained();
    let [default, single, half] = ["", " --precision f32", " --precision bf16"].map(|flag| {
        let eval = format!("eval run/model.safetensors --data photos --all{flag}");
        let predict = format!("predict run/model.safetensors photos --top 1 --json{flag}");
        let first = &json_lines(workspace.succeed(&predict))[0];
        [&workspace.json(&eval)["loss"], &first["top"][0]["probability"]]
            .map(|it| it.as_f64().unwrap())
    });
    assert_eq!(default, single);
    for (single, half) in single.into_iter().zip(half) {
        assert!(single != half && (single - half).abs() < 0.02, "{single}, {half}");
    }
}
