package padtf

import android.content.res.AssetManager
import java.io.FileInputStream
import java.io.InputStream
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.channels.FileChannel
import java.util.zip.CRC32
import org.tensorflow.lite.Interpreter

/**
 * Runs padtf's model.tflite: classifies a camera frame as bona fide or an attack. It is not thread-safe.
 *
 * It uses LiteRT's `Interpreter`, which can resize an input to the camera's buffer.
 * [model] contains exactly the file's bytes: a mapped file, or a direct buffer in native order.
 */
class Padtf(model: ByteBuffer, threads: Int = 1) : AutoCloseable {
    /** In the order of the file's `verdict` output. Only [BONA_FIDE] accepts the presentation. */
    enum class Verdict { NO_FACE, MULTIPLE_FACES, LOW_QUALITY, ATTACK, BONA_FIDE }

    /** The cause of [Verdict.LOW_QUALITY]. [code] is the file's `reason` output; a later model may add codes. */
    enum class Reason(val code: Int? = null) {
        NONE(0), TOO_SMALL(1), TOO_DARK(2), CUT_OFF(3), NO_MATCH(4), RIG_MISMATCH(5), TOO_CLOSE(6), TOO_BLURRED(7),
        TOO_FEW_FRAMES, UNKNOWN;

        companion object {
            fun of(code: Int) = entries.find { it.code == code } ?: UNKNOWN
        }
    }

    /** In pixels of the upright, unmirrored frame. */
    data class Box(val left: Float, val top: Float, val right: Float, val bottom: Float) {
        private val area get() = (right - left) * (bottom - top)

        /** Intersection over union. */
        fun overlap(other: Box): Float {
            val width = maxOf(0f, minOf(right, other.right) - maxOf(left, other.left))
            val height = maxOf(0f, minOf(bottom, other.bottom) - maxOf(top, other.top))
            return width * height / (area + other.area - width * height)
        }
    }

    /**
     * [score] is from 0 (attack) to 1 (bona fide), or null for a failure to acquire. [cues] has each branch's score.
     * [map] is 14x14 in row-major order. It covers [mapBox], or the aligned face crop if that is null.
     * [boxes] are for [Verdict.MULTIPLE_FACES]: the two largest, in descending order of size.
     * [landmarks] are x and y of the eyes, the nose and the mouth corners, the image's left first.
     */
    class Result(
        val verdict: Verdict,
        val score: Float? = null,
        val box: Box? = null,
        val reason: Reason = Reason.NONE,
        val map: FloatArray? = null,
        val cues: Map<String, Float> = emptyMap(),
        val mapBox: Box? = null,
        val boxes: List<Box> = emptyList(),
        val landmarks: FloatArray? = null,
    )

    /**
     * Applies the video rule to a sliding window of [frames] camera frames. An attack verdict is latched until the
     * attempt ends: on [reset], or after [MAX_MISSING_FRAMES] consecutive frames without a face.
     */
    class Stream(private val threshold: Float, private val frames: Int = DEFAULT_CLIP_FRAMES) {
        // Only scored frames evict scores, so hiding or moving the face does not erase evidence of an attack.
        private val scores = ArrayDeque<Float>()
        private val recentFrames = ArrayDeque<Result>()
        private var trackedFrameCount = 0 // scores that certainly belong to the face that is currently in view
        private var missingFrameCount = 0
        private var attackScore: Float? = null
        private var previousBox: Box? = null

        /** Starts a new attempt. Call it when the camera pauses or the user changes. */
        fun reset() {
            scores.clear()
            recentFrames.clear()
            trackedFrameCount = 0
            missingFrameCount = 0
            attackScore = null
            previousBox = null
        }

        /** Adds the latest [frame] to the window, and returns the stream's current result. */
        fun update(frame: Result): Result {
            val wasPreviousRejected = recentFrames.isNotEmpty() && !isAccepted(recentFrames.last())
            recentFrames.addToWindow(frame)
            missingFrameCount = if (frame.verdict == Verdict.NO_FACE) missingFrameCount + 1 else 0
            if (frame.score == null) {
                if (missingFrameCount >= MAX_MISSING_FRAMES) reset()
                else if (isFailureToAcquire()) trackedFrameCount = 0
                return frame
            }
            val iou = frame.box?.let { previousBox?.overlap(it) }
            if (iou != null && iou < MIN_TRACKING_IOU) trackedFrameCount = 0
            previousBox = frame.box
            trackedFrameCount = minOf(trackedFrameCount + 1, frames)
            scores.addToWindow(frame.score)
            // Pad with the maximum score, so that an attack is reported as soon as no future frame could change it.
            val score = aggregateScores(scores + List(frames - scores.size) { 1f })
            if (attackScore == null && score < threshold) attackScore = score
            return when {
                attackScore != null -> buildScoredResult(frame, Verdict.ATTACK, attackScore)
                // One outlier is tolerated. Two consecutive rejected frames may be a photo that has replaced the face.
                trackedFrameCount < frames || (wasPreviousRejected && !isAccepted(frame)) ->
                    Result(Verdict.LOW_QUALITY, null, frame.box, Reason.TOO_FEW_FRAMES, frame.map, mapBox = frame.mapBox)
                else -> buildScoredResult(frame, Verdict.BONA_FIDE, score)
            }
        }

        /** Drops the cues and the map of [frame] if they contradict [verdict]. */
        private fun buildScoredResult(frame: Result, verdict: Verdict, score: Float?) =
            if (isAccepted(frame) != (verdict == Verdict.BONA_FIDE)) Result(verdict, score, frame.box)
            else Result(verdict, score, frame.box, map = frame.map, cues = frame.cues, mapBox = frame.mapBox)

        private fun isFailureToAcquire() =
            4 * recentFrames.count { it.verdict == Verdict.MULTIPLE_FACES } >= recentFrames.size ||
            2 * recentFrames.count { it.score == null } > recentFrames.size ||
            findLongestGap().let { it >= MIN_GAP_FRAMES && 4 * it > recentFrames.size }

        /** Returns the length of the longest run of unusable frames. */
        private fun findLongestGap() =
            recentFrames.runningFold(0) { length, frame -> if (frame.score == null) length + 1 else 0 }.maxOf { it }

        private fun isAccepted(frame: Result) = frame.score != null && frame.score >= threshold

        private fun <T> ArrayDeque<T>.addToWindow(item: T) {
            addLast(item)
            if (size > frames) removeAt(0)
        }
    }

    /** Maps the asset [name], which is not copied. It must be stored uncompressed, or this throws an IOException. */
    constructor(assets: AssetManager, name: String, threads: Int = 1) : this(mapAsset(assets, name), threads)

    /** Copies the stream into memory, and closes it. */
    constructor(model: InputStream, threads: Int = 1) : this(readStream(model), threads)

    private val hasChecksum = verifyChecksum(model) // before LiteRT parses the buffer
    private val interpreter = Interpreter(model, Interpreter.Options().setNumThreads(threads))

    // In format version 1, `threshold` may be the same tensor as `video_threshold`. If both are requested,
    // runSignature fills only one.
    private val outputs = (interpreter.getSignatureOutputs(SIGNATURE).toList() - "threshold").associateWith { name ->
        allocateDirect(interpreter.getOutputTensorFromSignature(name, SIGNATURE).numBytes())
    }
    private var pixels = allocateDirect(0)

    /** JSON: thresholds, versions, provenance, and a `warning` if the model is only a demonstration. */
    val metadata: String

    init {
        try {
            val inputs = interpreter.getSignatureInputs(SIGNATURE)
            require("pixels" in inputs && "left_pixels" !in inputs && "metadata" in outputs) {
                "this is not the model.tflite of a single-camera padtf export"
            }
            predict(allocateDirect(CHANNELS), 1, 1, CHANNELS, 0)
            metadata = Charsets.UTF_8.decode(getOutput("metadata")).toString()
            require(readMetadataInt("version") in 1..FORMAT_VERSION) { "this model's format version requires a later Padtf.kt" }
            require(hasChecksum || readMetadataInt("version") == 1) { CORRUPT_MESSAGE }
        } catch (error: RuntimeException) {
            interpreter.close()
            throw error
        }
    }

    internal val videoThreshold get() = getOutput("video_threshold").float

    /** Creates a [Stream] with this model's video threshold. Pass each frame's result to its `update`. */
    fun stream() = Stream(videoThreshold, readMetadataInt("clip_frames") ?: DEFAULT_CLIP_FRAMES)

    /**
     * Classifies one frame, or throws IllegalArgumentException if its layout is invalid.
     *
     * The arguments are those of a CameraX `ImageProxy` in `OUTPUT_IMAGE_FORMAT_RGBA_8888`: `planes[0].buffer`,
     * `width`, `height`, `planes[0].rowStride` (in bytes) and `imageInfo.rotationDegrees`.
     */
    fun predict(rgba: ByteBuffer, width: Int, height: Int, rowStride: Int, rotationDegrees: Int) =
        runModel(rgba, width, height, rowStride, rotationDegrees, isDetectionOnly = false)

    /** With [isDetectionOnly], a usable face is an attack with the score 0. An export from 0.4.0 or earlier scores it. */
    internal fun runModel(
        rgba: ByteBuffer, width: Int, height: Int, rowStride: Int, rotationDegrees: Int, isDetectionOnly: Boolean,
    ): Result {
        require(width > 0 && height > 0 && width.toLong() * height <= MAX_PIXELS) {
            "width and height must be positive, with at most $MAX_PIXELS pixels, not ${width}x$height"
        }
        require(maxOf(width, height) <= MAX_SIDE) { "width and height must be at most $MAX_SIDE, not ${width}x$height" }
        require(rotationDegrees in listOf(0, 90, 180, 270)) {
            "rotationDegrees must be 0, 90, 180 or 270, not $rotationDegrees"
        }
        require(rowStride % CHANNELS == 0 && rowStride / CHANNELS >= width) {
            "rowStride of $rowStride bytes cannot hold $width RGBA pixels: configure CameraX for RGBA_8888, not YUV"
        }
        val bytes = rowStride.toLong() * (height - 1) + width * CHANNELS // the last row may lack its padding
        require(bytes <= rgba.limit()) { "rgba has ${rgba.limit()} bytes, expected at least $bytes" }
        if (pixels.capacity().toLong() != bytes) {
            pixels = allocateDirect(bytes.toInt())
            interpreter.resizeInput(interpreter.getInputIndex(PIXELS_TENSOR), intArrayOf(bytes.toInt() / CHANNELS, CHANNELS))
        }
        pixels.clear()
        pixels.put(rgba.duplicate().apply { position(0).limit(bytes.toInt()) }).rewind()
        val layout = mapOf(
            "width" to width, "height" to height, "row_stride" to rowStride / CHANNELS,
            "rotation" to rotationDegrees + if (isDetectionOnly) DETECTION_ONLY_FLAG else 0,
        )
        outputs.values.forEach { it.clear() }
        val inputs = layout.mapValues { allocateDirect(Int.SIZE_BYTES).putInt(0, it.value) } + ("pixels" to pixels)
        interpreter.runSignature(inputs, outputs, SIGNATURE)

        val verdict = Verdict.entries[getOutput("verdict").int]
        val isScored = verdict == Verdict.ATTACK || verdict == Verdict.BONA_FIDE
        return Result(
            verdict,
            if (isScored) getOutput("score").float else null,
            if (verdict == Verdict.NO_FACE) null else readBoxes("box").single(),
            Reason.of(getOutput("reason").int),
            if (isScored && "map" in outputs) readFloats("map") else null,
            if (isScored) readCues() else emptyMap(),
            if (isScored) readBoxes("map_box").singleOrNull() else null,
            if (verdict == Verdict.MULTIPLE_FACES) readBoxes("boxes") else emptyList(),
            if (verdict == Verdict.NO_FACE) null else readFloats("landmarks"),
        )
    }

    override fun close() = interpreter.close()

    private fun readMetadataInt(key: String) =
        Regex("\"$key\":\\s*(\\d+)").find(metadata)?.groupValues?.get(1)?.toInt()

    private fun getOutput(name: String): ByteBuffer = outputs.getValue(name).apply { rewind() }

    private fun readFloats(name: String) =
        getOutput(name).let { bytes -> FloatArray(bytes.capacity() / Float.SIZE_BYTES) { bytes.float } }

    /** Returns an empty list if the model predates the output [name]. */
    private fun readBoxes(name: String) =
        if (name in outputs) readFloats(name).asList().chunked(4) { Box(it[0], it[1], it[2], it[3]) } else emptyList()

    private fun readCues() = outputs
        .filter { (name, bytes) -> name.startsWith(CUE_PREFIX) && bytes.capacity() == Float.SIZE_BYTES }.keys.sorted()
        .associate { name -> name.removePrefix(CUE_PREFIX) to (getOutput(name).float.takeUnless { it.isNaN() } ?: 0f) }

    private companion object {
        const val FORMAT_VERSION = 2
        const val SIGNATURE = "serving_default"
        const val PIXELS_TENSOR = "serving_default_pixels:0"
        const val CUE_PREFIX = "cue_" // of each output tensor that is the score of one branch
        const val CHANNELS = 4
        const val MAX_PIXELS = 70_000_000
        const val MAX_SIDE = 30_000
        const val DEFAULT_CLIP_FRAMES = 20
        const val MIN_GAP_FRAMES = 3 // consecutive unusable frames; shorter runs are blinks
        const val MAX_MISSING_FRAMES = 20 // consecutive frames without a face that end an attempt
        const val DETECTION_ONLY_FLAG = 1 // added to the `rotation` input to skip the network
        const val CHECKSUM_MAGIC = "padtfcrc" // precedes the CRC-32 at the end of the file
        const val CORRUPT_MESSAGE = "this model.tflite is corrupt"
        const val CHUNK_BYTES = 1 shl 16

        fun allocateDirect(bytes: Int): ByteBuffer = ByteBuffer.allocateDirect(bytes).order(ByteOrder.nativeOrder())

        /** Memory-maps the asset [name]. The descriptor refers to the entire APK, and the mapping outlives it. */
        fun mapAsset(assets: AssetManager, name: String): ByteBuffer = assets.openFd(name).use {
            FileInputStream(it.fileDescriptor).channel.map(FileChannel.MapMode.READ_ONLY, it.startOffset, it.length)
        }

        /** Reads [model] into native memory. A file or an asset reports its size, so it is copied only once. */
        fun readStream(model: InputStream): ByteBuffer = model.use {
            var bytes = allocateDirect(it.available())
            val chunk = ByteArray(CHUNK_BYTES)
            for (count in generateSequence { it.read(chunk).takeIf { count -> count >= 0 } }) {
                if (count > bytes.remaining()) {
                    bytes = allocateDirect(2 * bytes.position() + count).put(bytes.apply { flip() })
                }
                bytes.put(chunk, 0, count)
            }
            bytes.apply { flip() }.slice().order(ByteOrder.nativeOrder())
        }

        /** Returns whether [model] has a checksum, and throws IllegalArgumentException if it does not match. */
        fun verifyChecksum(model: ByteBuffer): Boolean {
            val bytes = model.duplicate().order(ByteOrder.LITTLE_ENDIAN).apply { clear() }
            val end = bytes.capacity() - CHECKSUM_MAGIC.length - Int.SIZE_BYTES
            if (end < 0 || CHECKSUM_MAGIC.indices.any { bytes.get(end + it).toInt() != CHECKSUM_MAGIC[it].code }) return false
            val crc = CRC32()
            val chunk = ByteArray(CHUNK_BYTES) // CRC32 takes a ByteBuffer only from Android 8 on
            while (bytes.position() < end) {
                val count = minOf(CHUNK_BYTES, end - bytes.position())
                bytes.get(chunk, 0, count)
                crc.update(chunk, 0, count)
            }
            require(crc.value.toInt() == bytes.getInt(end + CHECKSUM_MAGIC.length)) { CORRUPT_MESSAGE }
            return true
        }
    }
}

internal const val MIN_TRACKING_IOU = 0.3f
private const val ATTACK_ODDS_RATIO = 3 // a clear attack's odds are lower than the threshold's by this factor

/**
 * Returns a score that is below a threshold if more than a quarter of [scores] are, or if a quarter are clear attacks,
 * but never because of one frame.
 */
internal fun aggregateScores(scores: List<Float>): Float {
    val sorted = scores.sorted()
    val quartileScore = sorted[maxOf(2, (sorted.size + 3) / 4) - 1].toDouble()
    val oddsScaledScore = ATTACK_ODDS_RATIO * quartileScore / (1 + (ATTACK_ODDS_RATIO - 1) * quartileScore)
    return minOf(sorted[maxOf(1, sorted.size / 4)], oddsScaledScore.toFloat())
}
