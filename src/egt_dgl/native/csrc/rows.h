// Edges grouped into rows, and how a sweep over them is cut into tasks and tiles.
#pragma once
#include "parallel.h"

struct Rows {
  int64_t count;
  const int64_t* start;  // count + 1 offsets
  const int32_t* other;  // the node at each edge's far end
  const int64_t* edge;   // edge ids; null unless edge weights are used
};

// A stable counting sort of the edges by `own`.
EXPORT void group_edges(int64_t rows, int64_t edges, const int64_t* own, const int64_t* far, int64_t* start,
                        int32_t* other, int64_t* edge, int64_t /*threads*/) {
  std::fill_n(start, rows + 1, 0);
  for (int64_t e = 0; e < edges; e++) start[own[e]]++;
  for (int64_t r = 0; r < rows; r++) start[r + 1] += start[r];
  for (int64_t e = edges; e--;) {
    int64_t at = --start[own[e]];
    other[at] = int32_t(far[e]);
    if (edge) edge[at] = e;
  }
}

struct Cut {
  int64_t row, at;
};

// Cuts a sweep into tasks of equal edges plus rows. Only a row longer than a task is split. The cuts
// depend on the graph alone, and their number is bounded.
inline std::vector<Cut> cut_tasks(const Rows& rows) {
  const int64_t edges = rows.start[rows.count], work = edges + rows.count;
  const int64_t step = std::max<int64_t>(2048, work / 512);
  std::vector<Cut> cuts{{0, 0}};
  for (int64_t target = step; target < work; target += step) {
    const int64_t* after = std::partition_point(rows.start, rows.start + rows.count, [&](const int64_t& start) {
      return start + (&start - rows.start) <= target;
    });
    const int64_t row = after - rows.start - 1, at = target - row;
    const bool split = after[0] - after[-1] > step && at < after[0];
    const Cut cut = split ? Cut{row, at} : Cut{row + 1, after[0]};
    if (cut.row < rows.count && (cut.row > cuts.back().row || cut.at > cuts.back().at)) cuts.push_back(cut);
  }
  cuts.push_back({rows.count, edges});
  return cuts;
}

// Up to TILE consecutive edges, whatever rows they belong to, so that short rows fill vectors too.
constexpr int TILE = 32;
struct Tile {
  struct Segment {
    int64_t row;
    int begin, end;
    bool fresh;  // the task's first sight of this row
    bool spare;  // an earlier task began this row, so the result goes to the task's spare row
  };
  int64_t first;
  int size, segments;
  Segment segment[TILE];
  int32_t own[2 * TILE];
  const int32_t* other;
  const int32_t* ahead;  // nodes to prefetch
};

template <class F> void for_tiles(const Rows& rows, Cut from, Cut to, F body) {
  constexpr int64_t distance = 8;
  const int64_t last_row = to.row + (to.at > rows.start[to.row]), edges = rows.start[rows.count];
  const int64_t spare_row = from.at > rows.start[from.row] ? from.row : -1;
  Tile tile;
  bool fresh = true;
  for (int64_t row = from.row, at = from.at; row < last_row;) {
    int size = 0, segments = 0;
    tile.first = at;
    while (row < last_row && size < TILE && segments < TILE) {
      const int64_t stop = std::min(rows.start[row + 1], to.at);
      const int take = int(std::min<int64_t>(stop - at, TILE - size));
      tile.segment[segments++] = {row, size, size + take, fresh, row == spare_row};
      std::fill_n(tile.own + size, TILE, int32_t(row));  // a fixed length has no branch to mispredict
      size += take;
      at += take;
      fresh = at == stop;
      row += fresh;
    }
    tile.size = size;
    tile.segments = segments;
    tile.other = rows.other + tile.first;
    tile.ahead = tile.other + std::min(distance, edges - at);
    body(tile);
  }
}
