// A stable counting sort of edges by one end, which gives the rows of a CSR matrix.
#pragma once
#include <algorithm>

#include "entry.h"

struct Grouping {
  int64_t rows, others, edges;  // the numbers of nodes at either end, and of edges
  const int64_t *own, *other;  // each edge's two ends
  int64_t* indptr;             // rows + 1 offsets
  int32_t *indices, *edge;
};

inline Status group_edges(const Grouping& g, int64_t /*threads*/) {
  if (!all_below(g.own, g.edges, g.rows) || !all_below(g.other, g.edges, g.others)) return BAD_INDEX;
  std::fill_n(g.indptr, g.rows + 1, 0);
  for (int64_t e = 0; e < g.edges; e++) g.indptr[g.own[e]]++;
  for (int64_t r = 0; r < g.rows; r++) g.indptr[r + 1] += g.indptr[r];
  for (int64_t e = g.edges; e--;) {
    const int64_t at = --g.indptr[g.own[e]];
    g.indices[at] = int32_t(g.other[e]);
    g.edge[at] = int32_t(e);
  }
  return DONE;
}
ENTRY_POINT(group_edges, Grouping)

// Whether an edge list is still the one that was grouped. torch.equal takes several times as long.
struct Comparison {
  int64_t count;
  const int64_t *ids, *known;
  bool* is_same;
};

inline Status compare_ids(const Comparison& c, int64_t /*threads*/) {
  *c.is_same = std::equal(c.ids, c.ids + c.count, c.known);
  return DONE;
}
ENTRY_POINT(compare_ids, Comparison)
