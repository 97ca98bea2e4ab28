// How the rows of a walk (see gpu/walk.h) are shared out.
#pragma once

#include <algorithm>
#include <numeric>

#include "gpu/walk.h"

namespace infini::gpu {

// What a thread takes of a row.
struct Portion {
  int width;
  int packs;
  int edges;  // columns outside the packs

  int64_t threads_for(int64_t columns) const {
    return std::max<int64_t>(ceil_div<int64_t>(columns, width * packs + edges),
                             edges ? 2 * width / edges : 1);
  }
};

struct WalkPlan {
  int64_t tiles;
  int tile_columns;
  int team;
  int teams;  // in a block
  int64_t resident_groups;
  int64_t most_steps;
  bool takes_all_places;  // even if the groups then differ by a step

  // Up to `team`; the rest is the caller's to choose.
  static WalkPlan of(int64_t columns, int64_t tiles, Portion own) {
    return {tiles, static_cast<int>(ceil_div(columns, tiles * kShuffleLanes) * kShuffleLanes),
            team_for(ceil_div(own.threads_for(columns), tiles))};
  }

  // A cluster lies within one part of the device, so clusters of more than two cannot fill every place, and
  // small blocks leave more gaps. One that has to wait for a place makes the call half as long again.
  void fill_device(int blocks_each, bool is_clustered, const DeviceLimits& limits) {
    int64_t places = limits.multiprocessors * blocks_each;
    if (is_clustered && tiles > 2) {
      places = blocks_each <= 2 ? places * 9 / 10 : places * 7 / 8;
    } else if (blocks_each == 3) {
      places = places * 99 / 100;  // with no place to spare, such a call takes up to a fifth longer
    }
    resident_groups = std::max<int64_t>(1, places / tiles);
  }

  // As many as run at once, with equal numbers of steps; more only to keep those few enough. A step is a
  // multiple of `period` rows.
  int64_t groups_for(int64_t rows, int64_t period) const {
    const int64_t in_bundle = period / std::gcd<int64_t>(period, teams);
    const int64_t steps = ceil_div(rows, in_bundle * teams);
    const int64_t resident = std::max<int64_t>(1, resident_groups / in_bundle);
    const int64_t waves = ceil_div(steps, resident * most_steps);
    const int64_t bundles = takes_all_places ? std::min(steps, waves * resident)
                                             : ceil_div(steps, ceil_div(steps, waves * resident));
    return std::min(bundles * in_bundle, ceil_div<int64_t>(rows, teams));
  }
};

// Calls visit(WalkArgs, groups) for each launch that the rows take.
template <int kWidth, class Program, class Visit>
void for_each_walk(const Program& program, const typename Program::Rows& rows, const WalkPlan& plan,
                   Visit visit) {
  using Piece = Indexer<Program::Rows::kOffsets>;
  const auto layout = rows.layout.with_longest_outermost(Piece::kRankLimit);
  Piece::for_each_piece(layout, plan.team * plan.tiles, [&](const Piece& piece) {
    // A step covers whole slices of the outermost dimension, so that a team walks along that alone, by a
    // fixed stride; and so many that its rows are aligned alike.
    const auto& strides = piece.strides[piece.rank - 1];
    const int64_t rows_in_slice = piece.count / piece.sizes[piece.rank - 1].value;
    const int64_t groups =
        plan.groups_for(piece.count, kWidth / std::gcd(kWidth, int64_t{strides[0]}) * rows_in_slice);
    WalkArgs<Program> args{{program, rows.columns, rows.window, rows.data, rows.column_strides, piece},
                           static_cast<uint32_t>(plan.tiles),
                           plan.tile_columns};
    for (int k = 0; k < Program::Rows::kOperands; ++k)
      args.bytes_in_step[k] = groups * plan.teams / rows_in_slice * strides[k] * Program::Elements::bytes(k);
    visit(args, groups);
  });
}

}  // namespace infini::gpu
