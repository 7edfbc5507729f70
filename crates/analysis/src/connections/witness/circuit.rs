//! Boolean formulas, and the SAT solver that finds values for them.

use std::cell::RefCell;
use std::collections::BTreeMap;

pub use batsat::Lit;
use batsat::{BasicSolver, SolverInterface, lbool};
use rustc_hash::FxHashMap;

/// A formula is known by a literal that is true when it is. Equal formulas get the same one, so that what a change
/// leaves alone cancels out.
pub struct Circuit {
    solver: RefCell<BasicSolver>,
    conjunctions: RefCell<FxHashMap<Vec<Lit>, Lit>>,
    /// The values of the last solution.
    solution: RefCell<Vec<lbool>>,
    truth: Lit,
}

impl Circuit {
    pub fn new() -> Self {
        let mut solver = BasicSolver::default();
        let truth = Lit::new(solver.new_var_default(), true);
        solver.add_clause_reuse(&mut vec![truth]);
        Self { solver: solver.into(), conjunctions: RefCell::default(), solution: RefCell::default(), truth }
    }

    pub fn constant(&self, value: bool) -> Lit {
        if value { self.truth } else { !self.truth }
    }

    pub fn variable(&self) -> Lit {
        Lit::new(self.solver.borrow_mut().new_var_default(), true)
    }

    /// At least one of these must hold.
    pub fn require(&self, clause: impl IntoIterator<Item = Lit>) {
        let mut clause = Vec::from_iter(clause);
        self.solver.borrow_mut().add_clause_reuse(&mut clause);
    }

    pub fn all(&self, terms: impl IntoIterator<Item = Lit>) -> Lit {
        let mut terms: Vec<_> = terms.into_iter().filter(|term| *term != self.truth).collect();
        terms.sort_unstable();
        terms.dedup();
        // A literal and its negation sort side by side.
        if terms.contains(&!self.truth) || terms.windows(2).any(|pair| pair[0] == !pair[1]) {
            return !self.truth;
        }
        if terms.len() < 2 {
            return terms.pop().unwrap_or(self.truth);
        }
        *self.conjunctions.borrow_mut().entry(terms).or_insert_with_key(|terms| {
            let all = self.variable();
            terms.iter().for_each(|term| self.require([!all, *term]));
            self.require(terms.iter().map(|term| !*term).chain([all]));
            all
        })
    }

    pub fn any(&self, terms: impl IntoIterator<Item = Lit>) -> Lit {
        !self.all(terms.into_iter().map(|term| !term))
    }

    /// Whether there is a solution in which this holds too.
    pub fn allows(&self, wish: Lit) -> bool {
        let mut solver = self.solver.borrow_mut();
        let is_solved = solver.solve_limited(&[wish]) == lbool::TRUE;
        if is_solved {
            self.solution.replace(solver.get_model().to_vec());
        }
        is_solved
    }

    /// In the last solution.
    pub fn holds(&self, literal: Lit) -> bool {
        self.solution.borrow().get(literal.var().idx() as usize) == Some(&lbool::from(literal.sign()))
    }

    /// Moves to a solution in which this holds, if there is one, and then keeps to it.
    pub fn prefer(&self, wish: Lit) {
        if self.holds(wish) || self.allows(wish) {
            self.require([wish]);
        }
    }
}

/// At most one of some values, which are added as they come up.
pub struct Choice<T> {
    pub values: BTreeMap<T, Lit>,
    /// Whether one of those is chosen.
    pub is_made: Lit,
}

impl<T: Ord> Choice<T> {
    pub fn new(circuit: &Circuit) -> Self {
        Self { values: BTreeMap::new(), is_made: circuit.constant(false) }
    }

    /// Exactly one of these.
    pub fn among(circuit: &Circuit, values: impl IntoIterator<Item = T>) -> Self {
        let mut choice = Self::new(circuit);
        values.into_iter().for_each(|value| _ = choice.is(circuit, value));
        circuit.require([choice.is_made]);
        choice
    }

    pub fn is(&mut self, circuit: &Circuit, value: T) -> Lit {
        *self.values.entry(value).or_insert_with(|| {
            let is_chosen = circuit.variable();
            circuit.require([!is_chosen, !self.is_made]);
            self.is_made = circuit.any([self.is_made, is_chosen]);
            is_chosen
        })
    }

    pub fn satisfies(&self, circuit: &Circuit, test: impl Fn(&T) -> bool) -> Lit {
        circuit.any(self.values.iter().filter(|(value, _)| test(value)).map(|(_, is_chosen)| *is_chosen))
    }

    /// In the last solution.
    pub fn chosen(&self, circuit: &Circuit) -> Option<&T> {
        self.values.iter().find(|(_, is_chosen)| circuit.holds(**is_chosen)).map(|(value, _)| value)
    }
}
