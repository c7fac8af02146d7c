// The attention of attention/all_pairs/call.py. A thread takes one head of one graph, and a block of its queries at a
// time against all of its keys. So whole rows of scores lie in the cache, and the backward pass needs nothing saved.
#include <limits>

#include "all_pairs/matrices.h"
#include "attention/call.h"
#include "attention/weights.h"
#include "parallel.h"

struct PairInputs {
  Array q, k, v, bias;  // the last is optional, and has a row for each head
};

struct AllPairs {
  int64_t is_double;
  ActivationKind activation;
  int64_t graphs, queries, keys, pairs, heads, width;  // `pairs` counts only with a bias
  double scale, dropout;
  int64_t seed;
  const int64_t *q_ptr, *ptr;
  PairInputs inputs;
  Array out;  // going backward, its gradient
  PairInputs grads;
};

namespace {

constexpr int64_t BLOCK = 16;             // queries whose scores are held together
constexpr int64_t SMALL_GRAPH = 1 << 14;  // up to this many pairs, one thread takes all heads
constexpr int64_t MOST_QUERIES = 512;     // of a task going forward

struct Task {
  int64_t first_query, queries, first_key, keys, first_pair, first_head, heads;
  int64_t work() const { return queries * keys * heads; }
};

template <class T, int Step = LANES<T> / 2, int... I>
INLINE Vec<T> highest(Vec<T> x, std::integer_sequence<int, I...> lanes) {
  const Vec<T> other = shuffle<T, (I ^ Step)...>(x, x);
  x = other > x ? other : x;
  if constexpr (Step > 1) return highest<T, Step / 2>(x, lanes);
  else return x;
}

// One thread's memory, and the steps for a block of queries.
template <class T> class Worker {
 public:
  Worker(const AllPairs& call, int64_t most_keys)
      : call(call), dropout(call.seed, call.dropout, call.heads), width(call.width),
        padded_width(round_up(width, std::max(LANES<T>, ROW_STEP))),
        buffer((5 * padded_width + 2 * BLOCK) * stride_for(most_keys) + 3 * BLOCK * padded_width) {}

  void forward(const Task& task, int64_t head) {
    start(task, head);
    pack(by_key, rows_of(call.inputs.v, task.first_key), keys, width);
    for (int64_t first = 0; first < task.queries; first += BLOCK) {
      score(task, first);
      if (is_softmax()) exponentiate();
      else activate([](T* at, int64_t, Activated<T> x) INLINED { store(at, x.weight); });
      for (int64_t i = 0; call.dropout && i < rows; i++) drop(i, weights);
      multiply(result, weights, by_key, rows, width, keys);
      write(rows_of(call.out, task.first_query + first), [&](int64_t i) { return is_softmax() ? inverse[i] : 1; });
    }
  }

  void backward(const Task& task, int64_t head) {
    start(task, head);
    pack(by_key, rows_of(call.inputs.k, task.first_key), keys, width);
    pack_transposed(v_columns, rows_of(call.inputs.v, task.first_key), keys, width);
    if (!task.queries) std::fill(d_k.data, d_v.row(padded_width), T(0));
    for (int64_t first = 0; first < task.queries; first += BLOCK) {
      score(task, first);
      pack(upstream, rows_of(call.out, task.first_query + first), rows, width);
      multiply(d_scores, upstream, v_columns, rows, keys, width);
      back_through_weights();
      for (int64_t i = 0; call.grads.bias && i < rows; i++) {
        T *to = pairs_of(call.grads.bias, i), *from = d_scores.row(i);
        for_vectors<T>(keys, [&](auto c) INLINED { c.put(to, load(from + c.first)); });
      }
      multiply(d_v, upstream.transposed(), weights, width, keys, rows, first > 0);
      multiply(d_k, q.transposed(), d_scores, width, keys, rows, first > 0);
      multiply(result, d_scores, by_key, rows, width, keys);
      write(rows_of(call.grads.q, task.first_query + first), [&](int64_t) { return T(call.scale); });
    }
    unpack_transposed(rows_of(call.grads.k, task.first_key), d_k, keys, width);
    unpack_transposed(rows_of(call.grads.v, task.first_key), d_v, keys, width);
  }

 private:
  const AllPairs& call;
  const Dropout<T> dropout;
  const int64_t width, padded_width;
  Buffer<T> buffer;
  int64_t head, keys, rows, first_pair;      // the block has `rows` queries, and begins at that pair
  Matrix<T> k_columns, v_columns, d_k, d_v;  // [width, keys]
  Matrix<T> by_key;                          // [keys, width]: v going forward, k going backward
  Matrix<T> q, upstream, result;             // [rows, width]; q is scaled
  Matrix<T> weights, d_scores;               // [rows, keys]; the first holds the scores at first
  T inverse[BLOCK];                          // of each row's sum, under softmax

  // An odd number of cache lines, so that a column's entries do not compete for a few of the cache's sets.
  static int64_t stride_for(int64_t keys) { return ((keys + 15) / 16 | 1) * 16; }

  bool is_softmax() const { return call.activation == SOFTMAX || call.activation == SOFTMAX_PLUS_ONE; }
  Matrix<T> rows_of(const Array& x, int64_t first) const { return {x.at<T>(first, head), x.row_stride}; }
  T* pairs_of(const Array& x, int64_t row) const { return x.at<T>(head, 0) + first_pair + row * keys; }

  void start(const Task& task, int64_t of_head) {
    head = of_head, keys = task.keys;
    T* next = buffer.data();
    auto carve = [&](int64_t count, int64_t stride) {
      return Matrix<T>{std::exchange(next, next + count * stride), stride};
    };
    const int64_t stride = stride_for(keys);
    for (Matrix<T>* x : {&k_columns, &v_columns, &d_k, &d_v}) *x = carve(padded_width, stride);
    for (Matrix<T>* x : {&q, &upstream, &result}) *x = carve(BLOCK, padded_width);
    for (Matrix<T>* x : {&weights, &d_scores}) *x = carve(BLOCK, stride);
    by_key = carve(stride, padded_width);
    pack_transposed(k_columns, rows_of(call.inputs.k, task.first_key), keys, width);
  }

  void score(const Task& task, int64_t first) {
    rows = std::min(BLOCK, task.queries - first), first_pair = task.first_pair + first * keys;
    pack(q, rows_of(call.inputs.q, task.first_query + first), rows, width, T(call.scale));
    multiply(weights, q, k_columns, rows, keys, width);
    for (int64_t i = 0; call.inputs.bias && i < rows; i++) {
      T *to = weights.row(i), *bias = pairs_of(call.inputs.bias, i);
      for_vectors<T>(keys, [&](auto c) INLINED { store(to + c.first, load(to + c.first) + c.get(bias)); });
    }
  }

  // Turns scores into exp(score - row_max), with zeros past the last key, and sets `inverse`.
  void exponentiate() {
    const bool plus_one = call.activation == SOFTMAX_PLUS_ONE;
    const int64_t count = keys;
    T row_max[BLOCK];
    for (int64_t i = 0; i < rows; i++) {
      T* row = weights.row(i);
      Vec<T> most = splat(plus_one ? 0 : std::numeric_limits<T>::lowest());
      for_vectors<T>(count, [&](auto c) INLINED {
        const Vec<T> x = c.get(row, -std::numeric_limits<T>::infinity());
        store(row + c.first, x);
        most = x > most ? x : most;
      });
      row_max[i] = highest<T>(most, Lanes<T>{})[0];
    }
    for (int64_t i = 0; i < rows; i++) {
      T* row = weights.row(i);
      const Vec<T> most = splat(row_max[i]);
      Vec<T> sum{};
      for (int64_t j = 0; j < count; j += LANES<T>) {
        const Vec<T> term = Exp<T>(load(row + j) - most).value();
        store(row + j, term);
        sum += term;
      }
      const T row_sum = total<T>(sum)[0] + (plus_one ? Exp<T>(-most).value()[0] : 0);
      // The largest term is one, so the floor only matters where there is no finite score, and gives zeros there.
      inverse[i] = 1 / std::max(row_sum, T(0.5));
    }
  }

  // Calls use(address, offset in the block, weight and slope) for each vector of scores.
  template <class Use> void activate(Use use) {
    const Matrix<T> scores = weights;
    const int64_t height = rows, count = keys;
    with_elementwise<T>(call.activation, [&](auto activation) {
      for (int64_t i = 0; i < height; i++)
        for (int64_t j = i * scores.row_stride, end = j + count; j < end; j += LANES<T>)
          use(scores.data + j, j, activation(load(scores.data + j)));
    });
  }

  void drop(int64_t i, Matrix<T> x) {
    const Dropout<T> hash = dropout;
    const uint32_t heads = call.heads, first = uint32_t(first_pair + i * keys) * heads + uint32_t(head);
    T* row = x.row(i);
    for (int64_t j = 0, count = keys; j < count; j += LANES<T>)
#pragma omp simd
      for (uint32_t lane = 0; lane < LANES<T>; lane++) row[j + lane] *= hash.factor(first + (uint32_t(j) + lane) * heads);
  }

  // From the scores and the weights' gradient, to the weights and the scores' gradient.
  void back_through_weights() {
    for (int64_t i = 0; call.dropout && i < rows; i++) drop(i, d_scores);
    if (is_softmax()) back_through_softmax();
    else
      activate([grad = d_scores.data](T* at, int64_t offset, Activated<T> x) INLINED {
        store(at, x.weight);
        store(grad + offset, load(grad + offset) * x.slope);
      });
    for (int64_t i = 0; call.dropout && i < rows; i++) drop(i, weights);
  }

  void back_through_softmax() {
    exponentiate();
    const int64_t count = keys;
    for (int64_t i = 0; i < rows; i++) {
      T *weight = weights.row(i), *grad = d_scores.row(i), share = inverse[i];
      Vec<T> mean{};
      for (int64_t j = 0; j < count; j += LANES<T>) mean += load(weight + j) * load(grad + j);
      mean = total<T>(mean) * share;
      for (int64_t j = 0; j < count; j += LANES<T>) {
        const Vec<T> x = load(weight + j) * share;
        store(weight + j, x);
        store(grad + j, x * (load(grad + j) - mean));
      }
    }
  }

  template <class Factor> void write(Matrix<T> to, Factor factor_of) {
    for (int64_t i = 0; i < rows; i++) {
      const T *from = result.row(i), factor = factor_of(i);
      for_vectors<T>(width, [&](auto c) INLINED { c.put(to.row(i), load(from + c.first) * factor); });
    }
  }
};

// The long ones first, so that the threads end together.
std::vector<Task> tasks_of(const AllPairs& call, bool is_backward) {
  std::vector<Task> tasks;
  for (int64_t g = 0, pair = 0; g < call.graphs; g++) {
    const int64_t queries = call.q_ptr[g + 1] - call.q_ptr[g], keys = call.ptr[g + 1] - call.ptr[g];
    const int64_t heads = queries * keys <= SMALL_GRAPH ? call.heads : 1;
    const int64_t step = is_backward ? queries + 1 : MOST_QUERIES;  // the keys' gradients sum over all queries
    for (int64_t head = 0; head < call.heads; head += heads)
      for (int64_t i = 0; i == 0 || i < queries; i += step)
        tasks.push_back({call.q_ptr[g] + i, std::min(step, queries - i), call.ptr[g], keys, pair + i * keys, head, heads});
    pair += queries * keys;
  }
  std::stable_partition(tasks.begin(), tasks.end(), [](const Task& task) { return task.work() > 4 * SMALL_GRAPH; });
  return tasks;
}

template <class T> void run(const AllPairs& call, int64_t threads, bool is_backward) {
  const std::vector<Task> tasks = tasks_of(call, is_backward);
  int64_t most_keys = 0, work = 0;
  for (const Task& task : tasks) most_keys = std::max(most_keys, task.keys), work += task.work();
  std::vector<Worker<T>> workers;
  for (int64_t i = 0; i < std::min({threads, int64_t(tasks.size()), 1 + work / 4096}); i++)
    workers.emplace_back(call, most_keys);
  std::atomic<size_t> next{0};
  parallel_tasks(workers.size(), threads, [&](int64_t i) {
    Worker<T> worker = std::move(workers[i]);  // onto this thread's stack, away from the others' cache lines
    for (size_t t; (t = next++) < tasks.size();)
      for (int64_t head = tasks[t].first_head; head < tasks[t].first_head + tasks[t].heads; head++)
        is_backward ? worker.backward(tasks[t], head) : worker.forward(tasks[t], head);
  });
}

bool are_offsets(const int64_t* ptr, int64_t graphs, int64_t rows) {
  return ptr[0] == 0 && ptr[graphs] == rows && std::is_sorted(ptr, ptr + graphs + 1);
}

Status checked_run(const AllPairs& call, int64_t threads, bool is_backward) {
  if (call.activation >= ACTIVATION_COUNT) return UNKNOWN_VARIANT;
  if (!are_offsets(call.q_ptr, call.graphs, call.queries) || !are_offsets(call.ptr, call.graphs, call.keys))
    return BAD_INDEX;
  int64_t pairs = 0;
  for (int64_t g = 0; g < call.graphs; g++)
    pairs += (call.q_ptr[g + 1] - call.q_ptr[g]) * (call.ptr[g + 1] - call.ptr[g]);
  if (call.inputs.bias && pairs != call.pairs) return BAD_ARGUMENTS;
  if (call.is_double) run<double>(call, threads, is_backward);
  else run<float>(call, threads, is_backward);
  return DONE;
}

Status all_pairs(const AllPairs& call, int64_t threads) { return checked_run(call, threads, false); }
Status all_pairs_backward(const AllPairs& call, int64_t threads) { return checked_run(call, threads, true); }

}  // namespace

ENTRY_POINT(all_pairs, AllPairs)
ENTRY_POINT(all_pairs_backward, AllPairs)
