//! The set operations of `Grants`.

use isoplug::Grants;
use isoplug::grants::UiPermission;

/// One grant of each kind, with the programs listed by name.
fn list_single_grants() -> Vec<Grants> {
    let none = Grants::none;
    let mut bytecode = none();
    bytecode.bytecode = true;
    vec![
        none().network("api.example.com"),
        none().read("/input"),
        none().write("/output"),
        none().env("EDITOR"),
        none().secret("token"),
        none().exec("git"),
        none().ui(UiPermission::ClipboardWrite),
        none().intercept(),
        bytecode,
    ]
}

fn combine_grants(singles: &[Grants], mask: u16) -> Grants {
    let selected = singles.iter().enumerate().filter(|(index, _)| mask >> index & 1 == 1);
    selected.fold(Grants::none(), |all, (_, single)| all.union(single))
}

#[test]
fn operations_match_those_on_bit_masks() {
    let (singles, mut random) = (list_single_grants(), fastrand::Rng::with_seed(7));
    for _ in 0..500 {
        let [left_mask, right_mask] = [(); 2].map(|()| random.u16(..1 << singles.len()));
        let (left, right) = (combine_grants(&singles, left_mask), combine_grants(&singles, right_mask));
        assert_eq!(left.union(&right), combine_grants(&singles, left_mask | right_mask));
        assert_eq!(left.intersection(&right), combine_grants(&singles, left_mask & right_mask));
        assert_eq!(left.difference(&right), combine_grants(&singles, left_mask & !right_mask));
        assert_eq!(left.is_empty(), left_mask == 0);
    }
}

#[test]
fn intersection_narrows_to_the_overlap() {
    let wide = Grants::none().network("*.example.org").write("/data").exec_any();
    let narrow = Grants::none().network("api.example.org:443").read("/data/logs").exec("git");
    assert_eq!(wide.intersection(&narrow), narrow);
    assert_eq!(narrow.intersection(&wide), narrow);
}

#[test]
fn any_program_absorbs_named_programs() {
    let (any, git) = (Grants::none().exec_any(), Grants::none().exec("git"));
    assert_eq!(git.union(&any), any);
    assert!(git.difference(&any).is_empty());
    assert_eq!(any.difference(&git), any);
}
