//! Matrix products and triangular systems.

use crate::ops::prelude::*;

bindings! {
    [Top, Method] {
        matmul(input: Tensor, other: Tensor) => input.matmul(other);
        mm(input: Tensor, mat2: Tensor) => input.mm(mat2);
        bmm(input: Tensor, mat2: Tensor) => input.bmm(mat2);
        mv(input: Tensor, vec: Tensor) => input.mv(vec);
        dot(input: Tensor, tensor: Tensor) => input.dot(tensor);
        triangular_solve(input: Tensor, A: Tensor, upper: Option<bool>, transpose: Option<bool>, unitriangular: Option<bool>) => {
            let solution = input.triangular_solve_with(&A, given!(upper, transpose, unitriangular))?;
            let shape = [&solution.shape()[..solution.dim() - 1], &A.shape()[A.dim() - 1..]].concat();
            let items = vec![Value::Tensor(solution), Value::Tensor(A.expand(shape)?)];
            Ok(Value::Fields(&["solution", "cloned_coefficient"], items))
        };
    }
    [Method] {
        __matmul__(input: Tensor, other: Tensor) => input.matmul(other);
        __rmatmul__(input: Tensor, other: Tensor) => other.matmul(input);
    }
    [Functional] {
        linear(input: Tensor, weight: Tensor, bias: Option<Tensor>) => input.linear_with(weight, given!(bias));
    }
    [Linalg] {
        matmul(input: Tensor, other: Tensor) => input.matmul(other);
        solve_triangular(A: Tensor, B: Tensor, upper: bool, left: Option<bool>, unitriangular: Option<bool>) =>
            A.solve_triangular_with(B, upper, given!(left, unitriangular));
    }
}
