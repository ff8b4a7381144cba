// Continues a list of tokens with a Llama-family model, and prints the new ones.
//
//   llama MODEL TOKEN... [--tokens 64] [--temperature 0.3] [--top-p 0.9] [--seed N] [--device D]
//
// MODEL is a .gguf file, or a folder with config.json and safetensors as the Hugging Face hub has
// them. The tokens are numbers; llama.py also turns text into them, and explains more.

#include <numweft/numweft.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <numbers>
#include <regex>
#include <set>

namespace nw = numweft;
namespace nn = numweft::nn;

namespace {

using Settings = nw::Metadata;
using Names = std::vector<std::pair<std::string, std::string>>;

double number(const Settings& settings, const std::string& key,
              std::optional<double> otherwise = {}) {
  if (settings.contains(key)) return std::stod(settings.at(key));
  if (!otherwise) throw nw::ValueError("the model has no " + key);
  return *otherwise;
}

int64_t integer(const Settings& settings, const std::string& key,
                std::optional<double> otherwise = {}) {
  return static_cast<int64_t>(number(settings, key, otherwise));
}

/// Refuses a setting that is present and is not among `known`.
void require(const Settings& settings, const std::string& key, const std::set<std::string>& known) {
  if (settings.contains(key) && !known.contains(settings.at(key)))
    throw nw::ValueError("this program lacks the model's " + key + ", " + settings.at(key));
}

std::string renamed(std::string name, const Names& names) {
  for (const auto& [theirs, ours] : names)
    name = std::regex_replace(name, std::regex(theirs), ours);
  return name;
}

/// The numbers and words of a config.json, at any depth, under GGUF's names where it has them.
Settings read_config(const std::filesystem::path& path) {
  const Names names{{"num_hidden_layers", "llama.block_count"},
                    {"num_attention_heads", "llama.attention.head_count"},
                    {"num_key_value_heads", "llama.attention.head_count_kv"},
                    {"rms_norm_eps", "llama.attention.layer_norm_rms_epsilon"},
                    {"^sliding_window", "llama.attention.sliding_window"},
                    {"^max_position_embeddings", "llama.context_length"},
                    {"rope_theta", "llama.rope.freq_base"},
                    {"eos_token_id", "tokenizer.ggml.eos_token_id"},
                    {"^type$", "rope_type"}};
  std::ifstream file(path);
  if (!file) throw nw::ValueError("cannot read " + path.string());
  const std::string text(std::istreambuf_iterator<char>(file), {});
  const std::regex entry(R"re("(\w+)"\s*:\s*"?([\w.+-]+))re");
  Settings settings;
  for (std::sregex_iterator at(text.begin(), text.end(), entry), end; at != end; ++at) {
    if ((*at)[2] != "null") settings[renamed((*at)[1], names)] = (*at)[2];
  }
  return settings;
}

nw::TensorDict read_safetensors(const std::filesystem::path& folder, nw::Device device) {
  const Names names{{"model.embed_tokens", "token_embd"},
                    {"model.norm", "output_norm"},
                    {"lm_head", "output"},
                    {"model.layers", "blk"},
                    {"input_layernorm", "attn_norm"},
                    {"post_attention_layernorm", "ffn_norm"},
                    {"self_attn.o_proj", "attn_output"},
                    {"self_attn.(\\w)_proj", "attn_$1"},
                    {"mlp.(\\w+)_proj", "ffn_$1"}};
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  nw::TensorDict weights =
      nw::load_dict((exists(index) ? index : folder / "model.safetensors").string(), device);
  for (auto& [name, x] : weights) name = renamed(name, names);
  return weights;
}

class Llama {
 public:
  /// It computes in `dtype`, and has a cache for `length` tokens.
  Llama(const std::filesystem::path& path, nw::Device device, nw::DType dtype, int64_t length)
      : is_gguf_(!is_directory(path)),
        settings_(is_gguf_ ? nw::load_metadata(path.string()) : read_config(path / "config.json")) {
    require(settings_, "general.architecture", {"llama"});
    require(settings_, "model_type", {"llama", "mistral"});
    require(settings_, "hidden_act", {"silu"});
    require(settings_, "split.count", {"0", "1"});
    require(settings_, "llama.expert_count", {"0"});
    require(settings_, "llama.rope.scaling.type", {"none"});
    require(settings_, "rope_type", {"default", "llama3"});
    if (length > integer(settings_, "llama.context_length"))
      throw nw::ValueError("the prompt and its sequel are longer than the model's context");
    weights_ = is_gguf_ ? nw::load_dict(path.string(), device) : read_safetensors(path, device);
    const int64_t heads = integer(settings_, "llama.attention.head_count");
    width_ = std::visit([](const auto& w) { return w.shape()[0]; }, weight("blk.0.attn_q")) / heads;
    find_frequencies(device);
    for (auto& [name, x] : weights_) x = x.astype(dtype);
    for (auto& [name, x] : weights_.quantized) x = x.astype(dtype);
    const nw::Dims shape{1, integer(settings_, "llama.attention.head_count_kv", heads), length,
                         width_};
    for (int64_t i = 0; i < integer(settings_, "llama.block_count"); ++i)
      cache_.emplace_back(nw::zeros(shape, {dtype, device}), nw::zeros(shape, {dtype, device}));
  }

  int64_t end_token() const { return integer(settings_, "tokenizer.ggml.eos_token_id", -1); }

  /// The logits after the last of [1, length] tokens at these places.
  nw::Tensor logits(const nw::Tensor& tokens, const nw::Tensor& places) const {
    nw::Tensor x =
        std::visit([&](const auto& w) { return nn::embedding(tokens, w); }, weight("token_embd"));
    nn::AttentionOptions options{.causal = true, .key_lengths = places[nw::Slice{-1}] + 1};
    if (const int64_t window = integer(settings_, "llama.attention.sliding_window", 0); window > 0)
      options.window = window;
    for (size_t i = 0; i < cache_.size(); ++i) {
      const std::string block = "blk." + std::to_string(i) + ".";
      const auto& [keys, values] = cache_[i];
      nw::Tensor y = norm(block + "attn_norm", x);
      const auto heads = [&](const std::string& name) {
        return nw::swapaxes(linear(block + name, y).reshape({1, places.size(), -1, width_}), 1, 2);
      };
      nw::setitem(keys, {{nw::Slice{}, nw::Slice{}, places}}, rotate(heads("attn_k"), places));
      nw::setitem(values, {{nw::Slice{}, nw::Slice{}, places}}, heads("attn_v"));
      y = nn::attention(rotate(heads("attn_q"), places), keys, values, options);
      x = linear(block + "attn_output", nw::swapaxes(y, 1, 2).reshape({1, places.size(), -1}), x);
      y = norm(block + "ffn_norm", x);
      y = nn::silu_mul(linear(block + "ffn_gate", y), linear(block + "ffn_up", y));
      x = linear(block + "ffn_down", y, x);
    }
    const bool is_tied =
        !weights_.contains("output.weight") && !weights_.quantized.contains("output.weight");
    return linear(is_tied ? "token_embd" : "output", norm("output_norm", x[{0, -1}]))
        .astype(nw::float32);
  }

 private:
  std::variant<nw::Tensor, nw::QuantizedTensor> weight(const std::string& layer) const {
    const std::string name = layer + ".weight";
    if (weights_.quantized.contains(name)) return weights_.quantized.at(name);
    return weights_.at(name);
  }

  nw::Tensor linear(const std::string& layer, const nw::Tensor& x,
                    const std::optional<nw::Tensor>& residual = {}) const {
    std::optional<nw::Tensor> bias;
    if (weights_.contains(layer + ".bias")) bias = weights_.at(layer + ".bias");
    return std::visit([&](const auto& w) { return nn::linear(x, w, bias, {.residual = residual}); },
                      weight(layer));
  }

  nw::Tensor norm(const std::string& layer, const nw::Tensor& x) const {
    return nn::rms_norm(x, weights_.at(layer + ".weight"),
                        number(settings_, "llama.attention.layer_norm_rms_epsilon"));
  }

  double base() const { return number(settings_, "llama.rope.freq_base", 10000); }

  /// From Llama 3.1 on, the frequency of each pair is divided by a factor of its own.
  void find_frequencies(nw::Device device) {
    const nw::Tensor plain =
        nw::pow(base(), nw::arange(0, width_, 2, {.device = device}) / -width_);
    if (weights_.contains("rope_freqs.weight"))
      frequencies_ = plain / weights_.at("rope_freqs.weight");
    if (!settings_.contains("low_freq_factor")) return;
    const nw::Tensor turns =
        plain * (number(settings_, "original_max_position_embeddings") / (2 * std::numbers::pi));
    const double low = number(settings_, "low_freq_factor");
    const nw::Tensor kept =
        nw::clip((turns - low) / (number(settings_, "high_freq_factor") - low), 0, 1);
    frequencies_ = plain * (kept + (1 - kept) / number(settings_, "factor"));
  }

  /// GGUF files order each head so that the pairs which rotate together are neighbours.
  nw::Tensor rotate(const nw::Tensor& x, const nw::Tensor& places) const {
    if (!frequencies_) return nn::rope(x, places, {.base = base(), .interleaved = is_gguf_});
    // A row of one pair turns by its position, so any angles can be given that way.
    const nw::Tensor pairs = is_gguf_ ? x.reshape({1, -1, places.size(), width_ / 2, 2})
                                      : x.reshape({1, -1, places.size(), 2, width_ / 2}).mT();
    return nn::rope(pairs, places.reshape({-1, 1}) * *frequencies_).reshape(x.shape());
  }

  bool is_gguf_;
  Settings settings_;
  nw::TensorDict weights_;
  /// That of a head.
  int64_t width_ = 0;
  std::optional<nw::Tensor> frequencies_;
  std::vector<std::pair<nw::Tensor, nw::Tensor>> cache_;
};

/// Top-p sampling: a draw from the fewest likeliest tokens whose probability reaches `top_p`.
nw::Tensor sample(const nw::Tensor& logits, double temperature, double top_p,
                  nw::random::Generator& rng) {
  if (temperature == 0) return nw::argmax(logits);
  const nw::Tensor chances = nn::softmax(logits / temperature);
  const nw::Tensor order = nw::argsort(chances, {.descending = true});
  const nw::Tensor totals = nw::cumulative_sum(chances[order]);
  const nw::Tensor kept = nw::min(nw::where(totals >= top_p, totals, totals[-1]));
  return order[nw::minimum(nw::sum(totals < kept * rng.random()), order.size() - 1)];
}

void run(const std::string& path, const std::vector<int64_t>& prompt, const Settings& options) {
  const nw::Device device =
      options.contains("--device") ? nw::Device(options.at("--device")) : nw::best_device();
  const int64_t count = integer(options, "--tokens", 64);
  const double temperature = number(options, "--temperature", 0.3);
  const double top_p = number(options, "--top-p", 0.9);
  if (count < 1 || !(temperature >= 0 && top_p > 0 && top_p <= 1))
    throw nw::ValueError("--tokens, --temperature or --top-p is out of range");
  std::optional<uint64_t> seed;
  if (options.contains("--seed")) seed = std::stoull(options.at("--seed"));
  nw::random::Generator rng = nw::random::default_rng(seed, device);
  const int64_t length = std::ssize(prompt);
  const bool is_cuda = device.kind() == nw::DeviceKind::kCuda;
  const Llama model(path, device, is_cuda ? nw::bfloat16 : nw::float32, length + count);

  const auto next_token = [&](const nw::Tensor& tokens, const nw::Tensor& places) {
    return sample(model.logits(tokens, places), temperature, top_p, rng).reshape({1, 1});
  };
  const nw::Tensor token = next_token(nw::asarray(prompt).reshape({1, -1}).to_device(device),
                                      nw::arange(length, {.device = device}));
  // The step changes its two arrays in place, so one capture serves every token.
  const nw::Graph step = nw::capture(
      [&](const nw::Tensors& x) {
        nw::copyto(x[0], next_token(x[0], x[1]));
        nw::copyto(x[1], x[1] + 1);
        return nw::Tensors{};
      },
      {token, nw::full({1}, length, {.device = device})});

  std::vector<std::chrono::steady_clock::time_point> times;
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) step.replay();
    const auto found = token.item<int64_t>();
    times.push_back(std::chrono::steady_clock::now());
    if (found == model.end_token()) break;
    std::printf("%s ", std::to_string(found).c_str());
    std::fflush(stdout);
  }
  std::printf("\n");
  // The second token's time includes compiling the step's kernels, so the rate leaves it out.
  if (times.size() < 3) return;
  const std::chrono::duration<double> seconds = times.back() - times[1];
  std::fprintf(stderr, "%.1f tokens/s on %s\n",
               static_cast<double>(times.size() - 2) / seconds.count(),
               nw::to_string(device).c_str());
}

}  // namespace

int main(int count, char** arguments) try {
  const std::set<std::string> known{"--tokens", "--temperature", "--top-p", "--seed", "--device"};
  Settings options;
  std::vector<int64_t> prompt;
  for (int i = 2; i < count; ++i) {
    const std::string word = arguments[i];
    if (known.contains(word) && i + 1 < count) {
      options[word] = arguments[++i];
    } else if (std::regex_match(word, std::regex("\\d{1,9}"))) {
      prompt.push_back(std::stoll(word));
    } else {
      throw nw::ValueError(word + " is neither a token's number nor an option with its value");
    }
  }
  if (prompt.empty())
    throw nw::ValueError(
        "it takes MODEL TOKEN... [--tokens N] [--temperature T] [--top-p P] [--seed N] [--device "
        "D]");
  run(arguments[1], prompt, options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "llama: %s\n", error.what());
  return 1;
}
