//! Trees of tensors.

use tapegrad_tensor::{ErrorKind, Join, Result, Tensor, Tree, s, tree};

fn number(value: i64) -> Tensor {
    Tensor::new(value).unwrap()
}

fn listing(tree: &Tree) -> String {
    tree.iter().map(|(path, leaf)| format!("{path}={:?}", leaf.to_vec::<i64>().unwrap())).collect::<Vec<_>>().join(" ")
}

#[test]
fn paths_name_leaves_and_subtrees() -> Result<()> {
    let mut tree = tree! { b: { y: number(1), "z.deep": number(2) }, a: number(3), "b-": number(4) };
    assert_eq!(listing(&tree.subtree("b")?), "y=[1] z.deep=[2]");
    assert_eq!(
        tree.to_string(),
        "Tree\n├── a: i64 []\n├── b\n│   ├── y: i64 []\n│   └── z\n│       └── deep: i64 []\n└── b-: i64 []"
    );
    assert!(tree.leaf("b").unwrap_err().message().contains("subtree"));
    tree.insert("b", number(5));
    assert_eq!(listing(&tree), "a=[3] b=[5] b-=[4]");
    assert_eq!(listing(&tree.unflatten(tree.flatten().into_iter().rev())?), "a=[4] b=[5] b-=[3]");
    Ok(())
}

#[test]
fn a_number_or_a_leaf_broadcasts_over_what_it_meets() -> Result<()> {
    let deep = tree! { a: number(1), b: { c: number(2), d: number(3) } };
    let shallow = tree! { a: number(10), b: number(20) };
    assert_eq!(listing(&deep.add(&shallow)?), "a=[11] b.c=[22] b.d=[23]");
    assert_eq!(listing(&(100 - &shallow * &deep - 1)), "a=[89] b.c=[59] b.d=[39]");
    let mut changed = shallow.clone();
    assert!(changed.add_(&deep).is_err() && changed.mul_(0.5).is_err());
    changed += 1;
    assert_eq!(listing(&changed), "a=[11] b=[21]");
    Ok(())
}

#[test]
fn keys_must_match_unless_a_join_is_chosen() -> Result<()> {
    let (left, right) = (tree! { a: number(1), n: { b: number(2) } }, tree! { n: { b: number(10), c: number(20) } });
    let error = left.add(&right).unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Index, "tree 1 has no leaf \"a\""));
    let joined =
        |join| left.zip_map_with(&right, |a, b| a.add(b), |o| o.join(join).fill(100)).map(|tree| listing(&tree));
    assert_eq!(joined(Join::Inner)?, "n.b=[12]");
    assert_eq!(joined(Join::Left)?, "a=[101] n.b=[12]");
    assert_eq!(joined(Join::Outer)?, "a=[101] n.b=[12] n.c=[120]");
    assert!(left.matmul(&left).unwrap_err().to_string().contains("in leaf \"a\""));
    Ok(())
}

#[test]
fn reductions_are_per_leaf_or_over_the_whole_tree() -> Result<()> {
    let tree = tree! { a: Tensor::new([1i64, 2, 3])?, b: Tensor::new([[10i64]])? };
    assert_eq!(listing(&tree.sum(..)?), "a=[6] b=[10]");
    assert_eq!((tree.sum_all()?.item::<i64>()?, tree.max_all()?.item::<i64>()?, tree.numel()), (16, 10, 4));
    assert_eq!(tree.masked_select(tree.gt(1)?)?.ravel()?.to_vec::<i64>()?, [2, 3, 10]);
    Ok(())
}

#[test]
fn lists_of_trees_stack_and_come_apart_again() -> Result<()> {
    let steps: Vec<Tree> = (0..3).map(|step| tree! { t: number(step), obs: { x: number(-step) } }).collect();
    let mut rollout = Tree::stack(&steps, 0)?;
    assert_eq!(listing(&rollout.unbind(0)?[2]), listing(&steps[2]));
    assert_eq!(listing(&Tree::cat(rollout.split(2, 0)?, 0)?), "obs.x=[0, -1, -2] t=[0, 1, 2]");
    assert_eq!(listing(&Tree::from_lists(Tree::to_lists(&steps)?)?[1]), "obs.x=[-1] t=[1]");
    rollout.set(s![0], &steps[2])?;
    assert_eq!(listing(&rollout.at(s![..2])?), "obs.x=[-2, -1] t=[2, 1]");
    assert_eq!(Tree::randn(rollout.shapes())?.shapes(), rollout.shapes());
    Ok(())
}
