// Which heads a team of the chunked kernel takes: a group of one token's, in q, k or v.
#pragma once

#include <algorithm>

#include "gpu/device.h"
#include "gpu/indexer.h"
#include "ops/rope/gpu_chunk.h"
#include "ops/rope_cache/params.h"

namespace infini {

// The three parts need different instructions, so a block keeps to one. Blocks go through a batch of tokens
// part by part, and teams through a part as it usually lies in memory.
class HeadDeal {
 public:
  static constexpr int kThreads = 128;  // the most in a block

  struct Place {
    int part;
    int64_t token;  // may lie past the last, as may the head
    int64_t first_head;
  };

  int64_t early_tokens;  // those of the first gpu::kEarlyThreads

  // Calls launch(deal, blocks, shape of a block) for each launch that the call takes.
  template <class Launch>
  static void for_each(const RopeCacheParams& params, int64_t chunks, Launch launch) {
    const int64_t teams = kThreads / std::min<int64_t>(chunks, gpu::kShuffleLanes);
    HeadDeal deal(params, teams);
    const int64_t in_batch = deal.first_team_[kParts] / teams;
    deal.early_tokens = ceil_div<int64_t>(gpu::kEarlyThreads, in_batch * kThreads) * deal.batch_;
    const Layout<2> blocks{
        {{in_batch, {teams, 0}}, {ceil_div(params.tokens, deal.batch_), {0, deal.batch_}}}};
    Blocks::for_each_piece(blocks, kThreads, [&](const Blocks& piece) {
      deal.blocks_ = piece;
      launch(deal, piece.count, dim3(kThreads / teams, teams));  // spare lanes may make a power of two
    });
  }

  __device__ __forceinline__ Place own() const {
    const auto at = blocks_.offsets(blockIdx.x);
    const int part =
        (at[0] >= first_team_[RopeCacheParams::kK]) + (at[0] >= first_team_[RopeCacheParams::kV]);
    const int64_t team = at[0] - first_team_[part] + threadIdx.y;
    const uint32_t later = batch_ > 1 ? groups_[part].divide(team) : 0;
    return {part, at[1] + later, (team - later * groups_[part].value) * kGroupHeads};
  }

 private:
  using Blocks = gpu::Indexer<2, 2>;  // gives the first team within a batch, and the batch's first token
  static constexpr int kParts = RopeCacheParams::kParts;
  static constexpr int64_t kManyHeads = 1 << 12;  // they fill blocks alone, and could overflow a Divisor

  HeadDeal(const RopeCacheParams& params, int64_t teams) : batch_(std::min(params.tokens, teams)) {
    for (const Projection& part : params.parts) {
      if (part.count >= kManyHeads) batch_ = 1;
    }
    for (int p = 0; p < kParts; ++p) {
      const int64_t groups = ceil_div<int64_t>(params.parts[p].count, kGroupHeads);
      groups_[p] = gpu::Divisor::of(std::clamp<int64_t>(groups, 1, kManyHeads));
      first_team_[p + 1] = first_team_[p] + ceil_div(batch_ * groups, teams) * teams;
    }
  }

  Blocks blocks_;
  int64_t batch_;
  int64_t first_team_[kParts + 1]{};
  gpu::Divisor groups_[kParts];  // of a token; not used for a batch of one
};

}  // namespace infini
