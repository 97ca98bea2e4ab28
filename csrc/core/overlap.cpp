#include "core/overlap.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace infini {
namespace {

// Stands for step * x, where x is any integer from 0 to limit.
struct Term {
  int64_t step;
  int64_t limit;
};

// Decides whether some terms can add up to a target. The search fixes the largest step first, and prunes by
// what the smaller ones can reach and by their common divisor. In views cut from one buffer that leaves at
// most two candidates for each dimension.
class Sum {
 public:
  explicit Sum(std::vector<Term> terms) {
    std::sort(terms.begin(), terms.end(), [](Term a, Term b) { return a.step < b.step; });
    for (Term term : terms) {
      if (term.step != 0 && term.limit != 0) add(term);
    }
  }

  bool can_equal(int64_t target) const { return can_equal(target, levels_.size()); }

 private:
  struct Level {
    Term term;
    int64_t reach;    // the largest sum of this term and the smaller ones
    int64_t divisor;  // of all their steps
  };

  void add(Term term) {
    if (levels_.empty()) return levels_.push_back({term, term.step * term.limit, term.step});
    Level& last = levels_.back();
    const int64_t reach = last.reach + term.step * term.limit;
    const int64_t ratio = term.step / last.term.step;
    if (term.step % last.term.step == 0 && ratio <= last.term.limit + 1) {
      // Together they hit every multiple of the smaller step, so they are one term.
      last.term.limit += ratio * term.limit;
      last.reach = reach;
    } else {
      levels_.push_back({term, reach, std::gcd(last.divisor, term.step)});
    }
  }

  bool can_equal(int64_t target, size_t levels) const {
    if (levels == 0) return target == 0;
    const auto [term, reach, divisor] = levels_[levels - 1];
    if (target < 0 || target > reach || target % divisor != 0) return false;
    const int64_t reach_of_rest = reach - term.step * term.limit;
    for (int64_t x = std::min(term.limit, target / term.step); x >= 0; --x) {
      const int64_t rest = target - x * term.step;
      if (rest > reach_of_rest) break;
      if (can_equal(rest, levels - 1)) return true;
    }
    return false;
  }

  std::vector<Level> levels_;
};

int64_t last_byte(const StridedView& view) {
  int64_t last = 0;
  for (int64_t d = 0; d < view.rank; ++d) last += (view.sizes[d] - 1) * view.strides[d];
  return view.address + (last + 1) * view.element_size - 1;
}

}  // namespace

bool overlaps_itself(const StridedView& view) {
  std::vector<Term> dims;
  for (int64_t d = 0; d < view.rank; ++d) {
    if (view.sizes[d] > 1) dims.push_back({view.strides[d], view.sizes[d] - 1});
  }
  std::sort(dims.begin(), dims.end(), [](Term a, Term b) { return a.step < b.step; });

  // Two indices collide if a move of 1 to limit in one dimension is undone by moves of -limit to limit in
  // those with smaller strides. Shifting every move to start at 0 gives the sum below.
  int64_t inner_reach = 0;
  for (size_t d = 0; d < dims.size(); ++d) {
    if (dims[d].step <= inner_reach) {
      std::vector<Term> moves{{dims[d].step, dims[d].limit - 1}};
      for (size_t inner = 0; inner < d; ++inner) moves.push_back({dims[inner].step, 2 * dims[inner].limit});
      if (Sum(moves).can_equal(inner_reach - dims[d].step)) return true;
    }
    inner_reach += dims[d].step * dims[d].limit;
  }
  return false;
}

bool overlap(const StridedView& a, const StridedView& b) {
  if (last_byte(a) < b.address || last_byte(b) < a.address) return false;

  // Walking forward from a's first byte and backward from b's last, the two meet if the moves add up to
  // the distance. Counting in the largest common unit keeps the steps' divisor useful.
  const int64_t unit = std::gcd(std::gcd(a.element_size, b.element_size), b.address - a.address);
  std::vector<Term> moves;
  for (const StridedView* view : {&a, &b}) {
    const int64_t units = view->element_size / unit;
    moves.push_back({1, units - 1});
    for (int64_t d = 0; d < view->rank; ++d) moves.push_back({view->strides[d] * units, view->sizes[d] - 1});
  }
  return Sum(moves).can_equal((last_byte(b) - a.address) / unit);
}

bool same_elements(const StridedView& a, const StridedView& b) {
  if (a.address != b.address || a.element_size != b.element_size || a.rank != b.rank) return false;
  for (int64_t d = 0; d < a.rank; ++d) {
    if (a.sizes[d] != b.sizes[d] || (a.sizes[d] > 1 && a.strides[d] != b.strides[d])) return false;
  }
  return true;
}

}  // namespace infini
